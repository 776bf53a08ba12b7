"""TRPO on MuJoCo, with raw rewards."""

from baselines.common._command_line.training_command import run_mujoco

if __name__ == "__main__":
    run_mujoco("trpo_mpi", normalize_rewards=False)
