"""A2C on Atari, with a constant learning rate."""

from baselines._commands.train import run_atari

if __name__ == "__main__":
    run_atari("a2c", lrschedule="constant")
