"""ACKTR for continuous control (Wu et al. 2017): whole episodes, an adaptive step and a critic of its own."""

from baselines.acktr_cont._value_function import NeuralNetValueFunction
from baselines.acktr_cont.acktr_cont import fit
from baselines.acktr_cont.defaults import Config
from baselines.acktr_cont.model import Model
from baselines.acktr_cont.runner import Batch, Runner

__all__ = ["Batch", "Config", "Model", "NeuralNetValueFunction", "Runner", "fit"]
