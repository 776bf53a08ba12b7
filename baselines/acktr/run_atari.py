"""ACKTR on Atari, with a row of the log for every update."""

from baselines.common._command_line.training_command import run_atari

if __name__ == "__main__":
    run_atari("acktr", log_interval=1)
