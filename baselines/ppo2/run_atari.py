"""PPO2 on Atari, with the clip range annealed as in the paper."""

from baselines._commands.train import run_atari
from baselines.common.settings.formulas import linear

if __name__ == "__main__":
    run_atari("ppo2", cliprange=linear(0.1))
