"""ACKTR on Atari, with a row of the log for every update."""

from baselines._commands.train import run_atari

if __name__ == "__main__":
    run_atari("acktr", log_interval=1)
