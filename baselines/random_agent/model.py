"""A model without weights."""

from baselines.common.policies import Policy, UniformPolicy
from baselines.common.policy_model import PolicyModel
from baselines.random_agent.defaults import Config


class Model(PolicyModel[Config]):
    """Draws each action uniformly from those allowed."""

    def make_policy(self) -> Policy:
        return UniformPolicy(self.spaces)
