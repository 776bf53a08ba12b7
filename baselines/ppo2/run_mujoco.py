"""PPO2 on MuJoCo, with a constant learning rate as in the paper."""

from baselines._commands.train import run_mujoco

if __name__ == "__main__":
    run_mujoco("ppo2", lr=3e-4)
