"""What the algorithms share."""

import argparse
import operator
import random
import sys
from collections.abc import Iterable, Iterator

import numpy as np

from baselines.common._machine import launcher_rank
from baselines.common._old_names import OldModules, old_names
from baselines.common.math_util import discount, explained_variance

__all__ = ["boolean_flag", "discount", "explained_variance", "set_global_seeds", "zipsame"]

__getattr__ = old_names(__name__)


def set_global_seeds(i: int | None) -> None:
    """Seed Python and NumPy with `i` + 1000·rank, and TensorFlow too if it has been imported.

    This is for the script's own draws. A run takes its randomness from its `seed` setting.
    """
    seed = None if i is None else operator.index(i) + 1000 * launcher_rank()
    random.seed(seed)
    np.random.seed(seed)
    if tensorflow := sys.modules.get("tensorflow"):
        tensorflow.compat.v1.set_random_seed(seed)


def zipsame(*seqs: Iterable[object]) -> Iterator[tuple[object, ...]]:
    """`zip`, for sequences that must be of one length."""
    return zip(*seqs, strict=True)


def boolean_flag(parser: argparse.ArgumentParser, name: str, default: bool = False, help: str | None = None) -> None:
    """Add `--name` and `--no-name`."""
    parser.add_argument(f"--{name}", action=argparse.BooleanOptionalAction, default=default, help=help)


sys.meta_path.append(OldModules())
