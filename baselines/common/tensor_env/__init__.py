"""Environments that are written in tensors, so that a whole training loop can be compiled."""

from baselines.common.tensor_env import classic_control
from baselines.common.tensor_env._dynamics import Dynamics
from baselines.common.tensor_env._ordinary import OrdinaryEnv
from baselines.common.tensor_env._tensor_env import TensorEnv

__all__ = ["TensorEnv"]
