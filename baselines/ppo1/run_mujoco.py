"""PPO1 on MuJoCo."""

from baselines.common._command_line.training_command import run_mujoco

if __name__ == "__main__":
    run_mujoco("ppo1")
