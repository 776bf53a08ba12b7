"""MPI helpers for scripts. Every rank must make each call. A `comm` of None means all ranks."""

import os
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from baselines.common._files import replacing
from baselines.common.errors import UsageError
from baselines.common.logger import Logger
from baselines.common.ranks import Communicator, Ranks

if TYPE_CHECKING:
    import tensorflow as tf

_REDUCTIONS: dict[str, Callable[..., np.ndarray]] = {"mean": np.mean, "sum": np.sum}


def sync_from_root(sess: "tf.compat.v1.Session", variables: "Sequence[tf.Variable]", comm: Communicator = None) -> None:
    """Give the TensorFlow variables of a session the values that they have on rank 0."""
    values = Ranks.join(comm).broadcast(sess.run(list(variables)))
    with sess.graph.as_default():
        sess.run([variable.assign(value) for variable, value in zip(variables, values, strict=True)])


def gpu_count() -> int:
    """How many NVIDIA GPUs this machine has."""
    if shutil.which("nvidia-smi") is None:
        return 0
    listing = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True).stdout
    return sum(line.startswith("GPU ") for line in listing.splitlines())


def setup_mpi_gpus() -> None:
    """Show each of a machine's ranks one of its GPUs, unless CUDA_VISIBLE_DEVICES is set."""
    local_rank, _ = get_local_rank_size(None)  # every rank must call it, even one that has its devices
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        count = gpu_count()
        os.environ["CUDA_VISIBLE_DEVICES"] = str(local_rank % count) if count else ""


def get_local_rank_size(comm: Communicator) -> tuple[int, int]:
    """This rank's place among those on its machine, and their number."""
    host = Ranks.join(comm).host
    return host.local_rank, host.ranks


def share_file(comm: Communicator, path: str | os.PathLike[str]) -> None:
    """Copy rank 0's file to the same path on every other machine."""
    ranks, file = Ranks.join(comm), Path(path)

    def read() -> bytes:
        try:
            return file.read_bytes()
        except OSError as error:
            raise UsageError(f"Rank 0 cannot share {file}: {error.strerror}. Write it there first.") from error

    content = ranks.from_first(read)
    if ranks.host.local_rank == 0 and ranks.rank != 0:
        with replacing(file) as copy:
            copy.write(content)
    ranks.gather(None)  # no rank reads before its machine's copy is whole


def dict_gather(
    comm: Communicator, d: Mapping[str, object], op: str = "mean", assert_all_have_data: bool = True
) -> dict[str, np.ndarray]:
    """The mean or sum of each entry over the ranks that have it. Here None means this rank alone."""
    everyones = Ranks(comm).gather(d)
    reduced = {}
    for key in dict.fromkeys(key for each in everyones for key in each):
        values = [each[key] for each in everyones if key in each]
        if assert_all_have_data and len(values) < len(everyones):
            raise UsageError(
                f"Only {len(values)} of {len(everyones)} ranks have {key!r}. "
                "Give it on all, or pass assert_all_have_data=False."
            )
        reduced[key] = _REDUCTIONS[op](values, axis=0)
    return reduced


def mpi_weighted_mean(comm: Communicator, local_name2valcount: Mapping[str, tuple[object, int]]) -> dict[str, object]:
    """The weighted means of all ranks' (value, count) pairs on rank 0, and {} on the others."""
    row = Logger(None, [], Ranks.join(comm).comm)
    for name, (value, count) in local_name2valcount.items():
        if count:
            row.name2val[name], row.name2cnt[name] = value, count
    return row.dumpkvs()


def mpi_moments(
    x: np.ndarray, axis: int = 0, comm: Communicator = None, keepdims: bool = False
) -> tuple[np.ndarray, np.ndarray, float]:
    """The mean, standard deviation and count along `axis` of all ranks' arrays joined."""
    moments = Ranks.join(comm).moments(np.moveaxis(np.asarray(x), axis, 0))
    mean, deviation = moments.mean, np.sqrt(moments.variance)
    if keepdims:
        mean, deviation = np.expand_dims(mean, axis), np.expand_dims(deviation, axis)
    return mean, deviation, float(np.max(moments.total_weight))


def mpi_mean(
    x: np.ndarray, axis: int = 0, comm: Communicator = None, keepdims: bool = False
) -> tuple[np.ndarray, float]:
    """The mean and count along `axis` of all ranks' arrays joined."""
    mean, _, count = mpi_moments(x, axis, comm, keepdims)
    return mean, count
