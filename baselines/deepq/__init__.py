"""Deep Q-networks (Mnih et al. 2015), with their later refinements."""

from typing import Any

from baselines.common._old_names import old_names
from baselines.common.atari_wrappers import wrap_deepmind
from baselines.common.off_policy import Batch
from baselines.deepq.deepq import fit, learn, load_act
from baselines.deepq.defaults import Config
from baselines.deepq.model import Model
from baselines.deepq.replay_buffer import PrioritizedReplayBuffer, ReplayBuffer
from baselines.deepq.runner import Runner

__all__ = [
    "Batch",
    "Config",
    "Model",
    "PrioritizedReplayBuffer",
    "ReplayBuffer",
    "Runner",
    "fit",
    "learn",
    "load",
    "load_act",
    "wrap_atari_dqn",
]
__getattr__ = old_names(__name__)

load = load_act  # its name before August 2018


def wrap_atari_dqn(env: Any) -> Any:
    """DeepMind's preprocessing with a stack of four frames, for a game from `make_atari`."""
    return wrap_deepmind(env, frame_stack=True)
