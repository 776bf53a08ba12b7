"""An .npz file that is filled step by step, without holding it in memory."""

import contextlib
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO

import numpy as np

from baselines.common._system.files import replacing
from baselines.common.errors import RunError, UsageError


@contextlib.contextmanager
def writing_npz(path: Path, steps: int, compress: bool) -> Iterator[Callable[[Mapping[str, np.ndarray]], None]]:
    """Give a function to call `steps` times, with one row of each array. The file appears after the last."""
    # A zip is written one member at a time, so the arrays wait in files. Those have no name, and go with the process.
    waiting: dict[str, IO[bytes]] = {}

    def add(rows: Mapping[str, np.ndarray]) -> None:
        if not waiting:
            _require_room(path, [steps * row.nbytes for row in rows.values()])
        for name, row in rows.items():
            if name not in waiting:
                waiting[name] = resources.enter_context(tempfile.TemporaryFile(dir=path.parent))  # noqa: SIM115
                header = {"descr": row.dtype.str, "fortran_order": False, "shape": (steps, *row.shape)}
                np.lib.format.write_array_header_1_0(waiting[name], header)
            try:
                waiting[name].write(row.tobytes())
            except OSError as error:
                raise RunError(f"Cannot write {path}: {error.strerror}.") from error

    with contextlib.ExitStack() as resources:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield add
        method = zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED
        with replacing(path) as file, zipfile.ZipFile(file, "w", method) as archive:
            for name, content in waiting.items():
                with content, archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    content.seek(0)
                    shutil.copyfileobj(content, member)


def _require_room(path: Path, sizes: list[int]) -> None:
    needed, free = sum(sizes) + max(sizes), shutil.disk_usage(path.parent).free  # one array at a time is there twice
    if needed > free:
        raise UsageError(
            f"Writing {path} takes {needed / 1e9:,.1f} GB, and its disk has {free / 1e9:,.1f} GB free. "
            "Record fewer steps or smaller views, or write elsewhere."
        )
