"""Check that a change to the code leaves training as it was: the weights and the log after a few seeded updates.

python -m benchmarks.same_results record /tmp/before     # on the old code
python -m benchmarks.same_results compare /tmp/before    # on the new; mpirun works for both
"""

import argparse
import contextlib
import io
import sys
import tempfile
from pathlib import Path

import numpy as np

from baselines import logger, run

_PPO = "--nsteps=16 --num_env=2 --nminibatches=2 --noptepochs=2"
_TRPO = "--alg=trpo_mpi --timesteps_per_batch=128 --num_env=2"
_REPLAY = "--block_steps=30 --learning_starts=20 --batch_size=8 --buffer_size=70"
_DQN = f"--alg=deepq {_REPLAY} --target_network_update_freq=8"
_BOX = f"{_REPLAY} --env=Pendulum-v1 --max_episode_steps=9 --num_hidden=8"
_PROCGEN = "--env=procgen-coinrun-v0 --network=cnn_small --latent_size=4 --eval_interval=0"
_AUP = "--noop=0 --encoder_settings.frames=32 --encoder_settings.max_iters=2 --q_settings.max_iters=2"
_HOPPER, _BREAKOUT = "--env=Hopper-v5 --max_iters=2", "--env=BreakoutNoFrameskip-v4 --max_iters=2 --num_workers=0"
_SHOWN = "--demonstrations=tests/data/format-1/shown.npz"
CASES = {
    "ppo2": f"{_PPO} --eval_interval=64 --eval_episodes=2",
    "ppo2-box": f"{_PPO} --env=Pendulum-v1 --max_episode_steps=9 --target_kl=1e-4 --clip_vf",
    "ppo2-lstm": f"{_PPO} --network=lstm --nlstm=4 --xla=False --max_episode_steps=9",
    "ppo2-masks": f"{_PPO} --env=Taxi-v4 --xla=False --max_episode_steps=9",
    "ppo2-pong": f"{_PPO} --env=PongNoFrameskip-v4 --network=cnn_small --num_workers=0",
    "ppo1": "--alg=ppo1 --timesteps_per_actorbatch=64 --optim_batchsize=32 --optim_epochs=2",
    "a2c": "--alg=a2c",
    "acktr": "--alg=acktr --num_env=2 --kfac_cold_steps=1 --kfac_period=1",
    "acktr_cont": "--alg=acktr_cont --env=Pendulum-v1 --timesteps_per_batch=40 --max_episode_steps=20 --vf_iters=30",
    "trpo": _TRPO,
    "trpo-box": f"{_TRPO} --env=Pendulum-v1 --xla=False --line_search=parallel --steps_per_batch=2",
    "trpo-paths": "--alg=trpo_mpi --num_env=2 --prioritized_paths --xla=False --subsample_factor=0.5",
    "trpo-async": f"{_TRPO} --async_workers=1 --xla=False",
    "deepq": f"{_DQN} --exploit_freq=2 --frame_stack=2",
    "deepq-noise": f"{_DQN} --param_noise --output_noise --prioritized_replay --xla=False",
    "deepq-masks": f"{_DQN} --env=Taxi-v4 --max_episode_steps=9 --normalize_rewards --xla=False",
    "sac_discrete": f"--alg=sac_discrete {_REPLAY} --tune_alpha --alpha_lr=0.01",
    "sac": f"--alg=sac {_BOX} --normalize_observations --normalize_rewards --n_step=3",
    "sac-sde": f"--alg=sac {_BOX} --use_sde --prioritized_replay --xla=False",
    "td3": f"--alg=td3 {_BOX} --noise_type=ou_0.2 --gradient_steps=3",
    "tqc": f"--alg=tqc {_BOX} --num_quantiles=3 --xla=False",
    "ddpg": f"--alg=ddpg {_BOX} --noise_type=adaptive-param_0.2 --popart --normalize_returns --xla=False",
    "her": "--alg=her --env=tests.support.goals:Reach-v0 --num_hidden=8 --batch_size=8 --gradient_steps=2 --xla=False",
    "acer": "--alg=acer --nsteps=8 --num_env=2 --replay_start=8 --xla=False",
    "bc": f"--alg=bc {_SHOWN} --nsteps=16 --gradient_steps=4 --xla=False",
    "gail": f"--alg=gail {_SHOWN} --timesteps_per_batch=64 --xla=False",
    "gail_ppo2": f"--alg=gail_ppo2 {_SHOWN} {_PPO} --xla=False",
    "tensors": f"{_PPO} --env=tensor/CartPole-v1",
    "ibac": f"--alg=ibac {_PPO} --xla=False",
    "ibac_sni": f"--alg=ibac_sni {_PPO} --xla=False",
    "dist_match": f"--alg=dist_match {_PPO} {_PROCGEN} --num_val_envs=1 --max_episode_steps=9",
    "aup": f"--alg=aup {_PPO} {_AUP} --xla=False",
    "ippo": f"--alg=ippo {_PPO} --env=mpe2.simple_adversary_v3 --share_parameters --xla=False",
    "random": "--alg=random",
    # The published presets, whose long runs are on record.
    **{f"{alg}-mujoco": f"--alg={alg} {_HOPPER}" for alg in ("ppo2", "trpo_mpi", "ppo1", "acktr_cont")},
    **{f"{alg}-mujoco": f"--alg={alg} {_HOPPER} {_REPLAY}" for alg in ("sac", "td3", "tqc")},
    **{f"{alg}-atari": f"--alg={alg} {_BREAKOUT}" for alg in ("ppo2", "trpo_mpi", "a2c", "acktr")},
}
_CLOCKS = "fps|[Tt]ime_?[Ee]lapsed|second|duration"


def results(flags: str) -> tuple[int, dict[str, np.ndarray]]:
    """The number of this rank, and on rank 0 every weight and column."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        usual = f"--env=CartPole-v1 --seed=0 --max_iters=4 --log_interval=1 --plot_curves=False --log_path={folder}"
        with run.main(f"{usual} {flags}".split()) as model:
            if model.ranks.rank:
                return model.ranks.rank, {}
            log = logger.read_csv(Path(folder, "progress.csv"))
            log = log.drop(columns=log.filter(regex=_CLOCKS).columns)
            return 0, model.parameters() | {f"log:{name}": log[name].to_numpy(float) for name in log}


def differences(before: dict[str, np.ndarray], now: dict[str, np.ndarray]) -> list[str]:
    """Those beyond rounding."""
    shared = [name for name in before if name in now and before[name].shape == now[name].shape]
    same = [name for name in shared if np.allclose(before[name], now[name], rtol=1e-4, atol=1e-6, equal_nan=True)]
    return [name for name in before | now if name not in same]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--flags", default="", help="for every case, such as --flags=--as_original")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    failed = False
    for case in arguments.cases:
        (rank, now), path = results(f"{CASES[case]} {arguments.flags}"), arguments.folder / f"{case}.npz"
        if rank == 0 and arguments.action == "record":
            np.savez(path, **now)
        elif rank == 0:
            before = dict(np.load(path))
            changed = differences(before, now)
            exact = not changed and all(np.array_equal(before[name], now[name], equal_nan=True) for name in now)
            verdict = "identical" if exact else f"differs in {', '.join(changed)}" if changed else "within rounding"
            print(f"{case}: {verdict}", flush=True)
            failed |= bool(changed)
    sys.exit(failed)


if __name__ == "__main__":
    main()
