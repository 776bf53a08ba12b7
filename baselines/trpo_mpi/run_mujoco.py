"""TRPO on MuJoCo, with raw rewards."""

from baselines._commands.train import run_mujoco

if __name__ == "__main__":
    run_mujoco("trpo_mpi", normalize_rewards=False)
