"""What Stable-Baselines3 and CleanRL call our settings. docs/guides/stable_baselines3.md has the wider picture."""

from collections.abc import Collection

_SCHEDULE = 'a schedule reads the share of the budget that is left, as in "lambda f: 3e-4 * f"'
# Their names -> ours, the first that the algorithm has, each with any difference in meaning.
_SPELLINGS: dict[str, dict[str, str]] = {
    "learning_rate": {
        "optim_stepsize": "",
        "vf_stepsize": "which moves only the value network",
        "alpha_lr": "for α, policy_lr for the actor and lr for the critics: set all three",
        "policy_lr": "for the actor, and lr for the critics: set both",
        "lr": "",
    },
    "anneal_lr": {"lrschedule": "", "lr": f"where {_SCHEDULE}"},
    "q_lr": {"lr": ""},
    "gae_lambda": {"lam": ""},
    "n_steps num_steps": {
        "nsteps": "",
        "timesteps_per_batch": "which counts all environments of a rank together",
        "n_step": "the rewards in each target",
    },
    "batch_size minibatch_size": {
        "optim_batchsize": "",
        "nminibatches": "which counts the minibatches: it is nsteps × num_env / their size",
    },
    "num_minibatches": {"nminibatches": ""},
    "n_epochs update_epochs": {"noptepochs": "", "optim_epochs": "", "vf_iters": "which are the value network's alone"},
    "n_critic_updates": {"vf_iters": ""},
    "clip_range clip_coef": {"cliprange": "", "clip_param": ""},
    "clip_range_vf clip_vloss": {"clip_vf": "a switch that is on unless a preset says otherwise, and uses cliprange"},
    "target_kl": {"max_kl": ""},
    "cg_max_steps": {"cg_iters": ""},
    "rms_prop_eps": {"epsilon": ""},
    "n_envs num_envs": {"num_env": "which counts those of each rank"},
    "net_arch": {"num_hidden": "a list of widths; value_network=copy gives the values a network of their own"},
    "policy_kwargs": {"num_hidden": "beside the network's other options, such as activation, each a setting itself"},
    "activation_fn": {"activation": "a name such as relu"},
    "share_features_extractor": {"value_network": "which is shared or copy"},
    "features_extractor_class": {"network": "a name or a function of tensors"},
    "log_std_init": {"initial_deviation": "which is σ itself, and not its logarithm"},
    "tau": {"polyak": "which is 1 − tau"},
    "target_update_interval target_network_frequency": {"target_network_update_freq": ""},
    "train_frequency": {"train_freq": ""},
    "policy_frequency": {"policy_delay": ""},
    "target_policy_noise policy_noise": {"target_noise": ""},
    "noise_clip": {"target_noise_clip": ""},
    "action_noise exploration_noise": {"noise_type": "a text such as normal_0.1 or ou_0.2"},
    "ent_coef": {"alpha": "the first weight of the entropy; tune_alpha is their auto"},
    "autotune": {"tune_alpha": ""},
    "n_critics": {"num_critics": ""},
    "n_quantiles": {"num_quantiles": ""},
    "top_quantiles_to_drop_per_net": {"dropped_quantiles": ""},
    "end_e": {"exploration_final_eps": ""},
    "max_grad_norm": {"grad_norm_clipping": "which clips each variable's gradient apart"},
    "replay_buffer_class goal_selection_strategy": {"her": "which is future, final or episode"},
    "n_sampled_goal": {"replay_k": ""},
    "norm_obs normalize": {"normalize_observations": "beside normalize_rewards"},
    "norm_reward": {"normalize_rewards": ""},
    "n_stack": {"frame_stack": ""},
    "tensorboard_log": {"log_formats": "as log_formats=tensorboard, with log_path for the folder"},
    "track wandb_project_name": {"wandb_project": ""},
    "capture_video": {"save_video_episodes": "a number of episodes"},
    "callback": {"callbacks": "a list"},
    "eval_freq": {"eval_interval": "which counts the steps of all environments"},
    "n_eval_episodes": {"eval_episodes": ""},
    "progress_bar": {"verbose": "where 1 is one live line"},
    "n_timesteps": {"total_timesteps": ""},
    "env_id": {"env": ""},
    "cuda": {"device": "which is auto, cpu or gpu"},
}
OTHER_SPELLINGS = {name: ours for names, ours in _SPELLINGS.items() for name in names.split()}


def spelling_hint(name: str, known: Collection[str], prefix: str = "") -> str:
    """A sentence that names our setting, or nothing if this algorithm has none for that name."""
    for ours, difference in OTHER_SPELLINGS.get(name, {}).items():
        if ours in known:
            return f" Here it is {prefix}{ours}{f', {difference}' if difference else ''}."
    return ""
