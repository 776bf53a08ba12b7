"""Reinforcement-learning baselines on TensorFlow graphs, data-parallel over MPI."""

__version__ = "1.0.0"
