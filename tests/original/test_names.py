"""The import paths and names of OpenAI Baselines that this library serves."""

import importlib

POLICIES = "CnnPolicy LnLstmPolicy LstmPolicy MlpPolicy nature_cnn"
VEC_ENV = """AlreadySteppingError CloudpickleWrapper NotSteppingError VecEnv VecEnvObservationWrapper VecEnvWrapper
    clear_mpi_env_vars"""
NAMES = {
    "a2c.a2c": "learn Model",
    "a2c.policies": POLICIES,
    "a2c.run_atari": "",
    "a2c.runner": "Runner",
    "a2c.utils": """Scheduler batch_to_seq cat_entropy conv conv_to_fc discount_with_dones fc find_trainable_variables
        lnlstm lstm make_path mse ortho_init sample seq_to_batch""",
    "acer.acer": "learn",
    "acer.defaults": "atari",
    "acer.runner": "Runner",
    "acktr.acktr": "learn",
    "acktr.acktr_disc": "learn",
    "acktr.defaults": "mujoco",
    "acktr.run_atari": "",
    "acktr.run_mujoco": "",
    "bench": "Monitor load_results",
    "bench.monitor": "LoadMonitorResultsError Monitor ResultsWriter get_monitor_files load_results",
    "common": "Dataset boolean_flag colorize discount explained_variance fmt_row set_global_seeds timed zipsame",
    "common.atari_wrappers": """ClipRewardEnv EpisodicLifeEnv FireResetEnv FrameStack LazyFrames MaxAndSkipEnv
        NoopResetEnv ScaledFloatFrame WarpFrame make_atari wrap_deepmind""",
    "common.cg": "cg",
    "common.cmd_util": """arg_parser atari_arg_parser common_arg_parser make_atari_env make_env make_mujoco_env
        make_vec_env mujoco_arg_parser parse_unknown_args""",
    "common.console_util": "colorize fmt_item fmt_row timed",
    "common.dataset": "Dataset iterbatches",
    "common.distributions": "BernoulliPd CategoricalPd DiagGaussianPd MultiCategoricalPd Pd PdType make_pdtype",
    "common.input": "encode_observation observation_input observation_placeholder",
    "common.math_util": "discount explained_variance",
    "common.misc_util": "boolean_flag set_global_seeds zipsame",
    "common.models": """build_impala_cnn cnn cnn_lnlstm cnn_lstm cnn_small conv_only get_network_builder impala_cnn
        impala_cnn_lstm lstm mlp nature_cnn register""",
    "common.mpi_adam": "MpiAdam",
    "common.mpi_adam_optimizer": "MpiAdamOptimizer check_synced",
    "common.mpi_moments": "mpi_mean mpi_moments",
    "common.mpi_util": """dict_gather get_local_rank_size gpu_count mpi_weighted_mean setup_mpi_gpus share_file
        sync_from_root""",
    "common.plot_util": """COLORS Result default_split_fn default_xy_fn load_results one_sided_ema plot_results smooth
        symmetric_ema""",
    "common.policies": "PolicyWithValue build_policy",
    "common.retro_wrappers": """AllowBacktracking RewardScaler SonicDiscretizer StochasticFrameSkip make_retro
        wrap_deepmind_retro""",
    "common.runners": "AbstractEnvRunner",
    "common.running_mean_std": "RunningMeanStd TfRunningMeanStd update_mean_var_count_from_moments",
    "common.schedules": "ConstantSchedule LinearSchedule PiecewiseSchedule Schedule linear_interpolation",
    "common.segment_tree": "MinSegmentTree SegmentTree SumSegmentTree",
    "common.tf_util": """GetFlat SetFromFlat adjust_shape conv2d display_var_info flatgrad flattenallbut0 function
        get_placeholder get_placeholder_cached get_session huber_loss in_session initialize intprod load_state
        load_variables lrelu make_session normc_initializer numel save_state save_variables single_threaded_session
        switch var_shape""",
    "common.tile_images": "tile_images",
    "common.vec_env": f"""{VEC_ENV} DummyVecEnv ShmemVecEnv SubprocVecEnv VecExtractDictObs VecFrameStack VecMonitor
        VecNormalize""",
    "common.vec_env.dummy_vec_env": "DummyVecEnv",
    "common.vec_env.shmem_vec_env": "ShmemVecEnv",
    "common.vec_env.subproc_vec_env": "CloudpickleWrapper SubprocVecEnv VecEnv",
    "common.vec_env.vec_env": VEC_ENV,
    "common.vec_env.vec_frame_stack": "VecFrameStack",
    "common.vec_env.vec_monitor": "VecMonitor",
    "common.vec_env.vec_normalize": "VecNormalize",
    "common.vec_env.vec_remove_dict_obs": "VecExtractDictObs",
    "common.vec_env.vec_video_recorder": "VecVideoRecorder",
    "common.wrappers": "ClipActionsWrapper TimeLimit",
    "ddpg.ddpg": "learn",
    "deepq": "PrioritizedReplayBuffer ReplayBuffer learn load load_act models wrap_atari_dqn",
    "deepq.deepq": "learn load_act",
    "deepq.defaults": "atari retro",
    "deepq.models": "cnn_to_mlp mlp",
    "deepq.replay_buffer": "PrioritizedReplayBuffer ReplayBuffer",
    "gail.run_mujoco": "main",
    "her.her": "learn",
    "logger": """CSVOutputFormat DEBUG DISABLED ERROR HumanOutputFormat INFO JSONOutputFormat KVWriter Logger ProfileKV
        SeqWriter TensorBoardOutputFormat WARN configure debug dump_tabular dumpkvs error get_current get_dir
        get_rank_without_mpi_import getkvs info log logkv logkv_mean logkvs make_output_format profile profile_kv
        read_csv read_json read_tb record_tabular reset scoped_configure set_comm set_level warn""",
    "ppo1.cnn_policy": "CnnPolicy",
    "ppo1.mlp_policy": "MlpPolicy",
    "ppo1.pposgd_simple": "learn",
    "ppo1.run_atari": "",
    "ppo1.run_mujoco": "",
    "ppo2.defaults": "atari mujoco retro",
    "ppo2.model": "Model",
    "ppo2.policies": POLICIES,
    "ppo2.ppo2": "constfn learn safemean sf01",
    "ppo2.run_atari": "",
    "ppo2.run_mujoco": "",
    "ppo2.runner": "Runner sf01",
    "results_plotter": """COLORS EPISODES_WINDOW POSSIBLE_X_AXES X_EPISODES X_TIMESTEPS X_WALLTIME Y_REWARD Y_TIMESTEPS
        main plot_curves plot_results rolling_window split_by_task ts2xy window_func""",
    "run": """build_env get_default_network get_env_type get_learn_function get_learn_function_defaults main
        parse_cmdline_kwargs train""",
    "trpo_mpi.defaults": "atari mujoco",
    "trpo_mpi.nosharing_cnn_policy": "CnnPolicy",
    "trpo_mpi.run_atari": "",
    "trpo_mpi.run_mujoco": "",
    "trpo_mpi.trpo_mpi": "learn",
}


def test_every_path_and_name_imports():
    modules = {path: importlib.import_module(f"baselines.{path}") for path in NAMES}
    wanted = [(path, name) for path, names in NAMES.items() for name in names.split()]
    assert [(path, name) for path, name in wanted if not hasattr(modules[path], name)] == []
