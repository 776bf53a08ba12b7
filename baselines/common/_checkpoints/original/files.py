"""Recognising and reading the original's files: joblib dicts, older joblib lists, and Saver bundles."""

import math
import pickle
import struct
from pathlib import Path

import numpy as np

from baselines.common._checkpoints.original.pickles import ForeignObjectError, read_arrays
from baselines.common.errors import UsageError
from baselines.common.graph.tensorflow import tf

Variables = dict[str, np.ndarray] | list[np.ndarray]


def is_original(path: Path) -> bool:
    if _bundle_prefix(path):
        return True
    try:
        with path.open("rb") as file:
            return file.read(1) == pickle.PROTO
    except OSError:
        return False


def read_variables(path: Path, max_bytes: int) -> Variables:
    if prefix := _bundle_prefix(path):
        return _read_bundle(prefix, max_bytes)
    if path.stat().st_size > max_bytes:
        raise UsageError(f"{path} has {path.stat().st_size:,} bytes. The limit is {max_bytes:,}.")
    try:
        with path.open("rb") as file:
            variables = read_arrays(file)
    except ForeignObjectError as error:
        raise UsageError(
            f"{path} is a pickle that holds {error}, and only arrays are read from one; nothing in it was run. "
            "Use the file that the original's model.save wrote, not save_act's."
        ) from None
    except (pickle.PickleError, struct.error, ValueError, TypeError, LookupError, AttributeError, EOFError) as error:
        raise UsageError(f"{path} is not a checkpoint of the original Baselines, or is damaged: {error!r}.") from None
    if isinstance(variables, list):
        return variables
    return {name.removesuffix(":0"): array for name, array in variables.items()}


def _bundle_prefix(path: Path) -> str | None:
    """A bundle is named by its prefix, or by any of its files."""
    is_part = path.suffix in (".index", ".meta") or path.suffix.startswith(".data-")
    if path.is_file() and not is_part:
        return None
    prefix = str(path.with_suffix("") if is_part else path)
    return prefix if Path(f"{prefix}.index").is_file() else None


def _read_bundle(prefix: str, max_bytes: int) -> dict[str, np.ndarray]:
    try:
        reader = tf.compat.v1.train.NewCheckpointReader(str(Path(prefix).absolute()))
        shapes, dtypes = reader.get_variable_to_shape_map(), reader.get_variable_to_dtype_map()
        sizes = {name: math.prod(shapes[name]) * dtype.size for name, dtype in dtypes.items() if dtype.is_floating}
        if sum(sizes.values()) > max_bytes:
            raise UsageError(f"{prefix} unpacks to {sum(sizes.values()):,} bytes. The limit is {max_bytes:,}.")
        return {name: np.asarray(reader.get_tensor(name)) for name in sizes}
    except (tf.errors.OpError, RuntimeError, IndexError) as error:
        raise UsageError(f"{prefix} is a damaged or incomplete TensorFlow checkpoint: {error}") from None
