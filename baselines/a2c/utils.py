"""The original's home of the layers that custom networks are built from."""

from baselines.common._old_names import old_names
from baselines.common.graph.initializers import orthogonal as ortho_init
from baselines.common.graph.layers import conv, conv_to_fc, fc

__all__ = ["conv", "conv_to_fc", "fc", "ortho_init"]
__getattr__ = old_names(__name__)
