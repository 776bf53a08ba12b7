"""PPO through an information bottleneck (Igl et al. 2019)."""

from baselines.ibac.defaults import Config
from baselines.ibac.ibac import fit, fit_variant
from baselines.ibac.model import Model, fitted_gaussians
from baselines.ibac.runner import Runner

__all__ = ["Config", "Model", "Runner", "fit", "fit_variant"]
