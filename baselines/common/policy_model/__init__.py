"""The base of Models with one policy, and loading a model from its checkpoint."""

from baselines.common.environments import wrapper_normalizes
from baselines.common.policy_model._acting import checked_theta, in_pieces
from baselines.common.policy_model._base import ModelBase
from baselines.common.policy_model._loading import load, load_for
from baselines.common.policy_model._model import PolicyModel
from baselines.common.policy_model._normalization import (
    DiscountedReturns,
    ObservationNormalizer,
    RewardNormalizer,
    scaled_and_clipped,
    wrapper_function,
)

__all__ = ["PolicyModel"]
