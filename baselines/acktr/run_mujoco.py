"""ACKTR on MuJoCo, which in the paper is the whole-episode algorithm, acktr_cont."""

from baselines._commands.train import run_mujoco

if __name__ == "__main__":
    run_mujoco("acktr_cont")
