"""Training on a TensorEnv, with the environment inside the compiled program."""

from baselines.common.compiled_loop._loop import train_compiled

__all__: list[str] = []
