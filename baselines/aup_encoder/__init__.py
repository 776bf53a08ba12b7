"""AUP's first stage: a continuous-Bernoulli VAE (Loaiza-Ganem and Cunningham 2019) of random play."""

from baselines.aup_encoder.aup_encoder import fit
from baselines.aup_encoder.defaults import Config
from baselines.aup_encoder.model import Model
from baselines.aup_encoder.runner import Runner

__all__ = ["Config", "Model", "Runner", "fit"]
