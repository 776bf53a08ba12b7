"""ACKTR on Atari, with a row of the log for every update."""

from baselines.common.command_line.training_command import run_atari

if __name__ == "__main__":
    run_atari("acktr", log_interval=1)
