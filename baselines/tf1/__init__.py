"""The switch for projects whose own code is TensorFlow 1. Importing this turns it on, also in child processes.

python -m baselines.tf1 train.py ARGS
"""

from baselines.tf1._switch import turn_on

__all__: list[str] = []

turn_on()
