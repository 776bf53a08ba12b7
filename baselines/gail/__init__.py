"""Generative adversarial imitation (Ho and Ermon 2016), over TRPO."""

from baselines.gail.adversary import AdversarialModel, AdversarialRunner, AdversarySettings
from baselines.gail.defaults import Config
from baselines.gail.gail import fit
from baselines.gail.model import Model
from baselines.gail.runner import Runner

__all__ = ["AdversarialModel", "AdversarialRunner", "AdversarySettings", "Config", "Model", "Runner", "fit"]
