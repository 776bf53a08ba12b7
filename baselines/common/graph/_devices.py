"""Where a model runs."""

from baselines.common.errors import UsageError
from baselines.common.graph.tensorflow import tf


def choose_gpu(device: str, has_convolutions: bool, local_rank: int) -> int | None:
    """The GPU for this rank, or None for the CPU, where a small dense network is done before a GPU has begun."""
    if device == "cpu" or (device == "auto" and not has_convolutions):
        return None
    gpus = len(tf.config.get_visible_devices("GPU"))
    if device == "gpu" and not gpus:
        raise UsageError("device is gpu, but TensorFlow sees none. Install tensorflow[and-cuda], or use device=cpu.")
    return local_rank % gpus if gpus else None
