"""Continuous ACKTR on MuJoCo."""

from baselines._commands.train import run_mujoco

if __name__ == "__main__":
    run_mujoco("acktr_cont")
