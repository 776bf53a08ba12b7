"""Build loggers from the names of formats."""

import importlib.util
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from baselines.common.errors import UsageError, suggestion
from baselines.common.logger._core import Logger
from baselines.common.logger._csv_format import CSVOutputFormat
from baselines.common.logger._human_format import HumanOutputFormat
from baselines.common.logger._json_format import JSONOutputFormat
from baselines.common.logger._tensorboard_format import TensorBoardOutputFormat
from baselines.common.logger._wandb_format import WandbOutputFormat
from baselines.common.logger._writers import KVWriter, PathLike

_FILE_FORMATS: dict[str, tuple[Callable[..., KVWriter], str]] = {
    "log": (HumanOutputFormat, "log{suffix}.txt"),
    "csv": (CSVOutputFormat, "progress{suffix}.csv"),
    "json": (JSONOutputFormat, "progress{suffix}.json"),
    "tensorboard": (TensorBoardOutputFormat, "tb{suffix}"),
    "wandb": (WandbOutputFormat, "wandb{suffix}"),
}
_FORMAT_NAMES = ("stdout", *_FILE_FORMATS)


def make_logger(
    dir: PathLike | None,
    format_strs: Iterable[str] | None = None,
    *,
    rank: int,
    append: bool = False,
    log_suffix: str = "",
    options: Mapping[str, Mapping[str, Any]] | None = None,
) -> Logger:
    """Build one rank's logger without making it current.

    Without `format_strs`, rank 0 follows OPENAI_LOG_FORMAT and the others OPENAI_LOG_FORMAT_MPI. Without a directory
    only stdout is left, and only on rank 0. `append` continues the files that are there. `options` has further
    arguments for formats, by their names.
    """
    names = format_names(format_strs, rank)
    if dir is None:
        return Logger(None, [HumanOutputFormat()] if rank == 0 and "stdout" in names else [])
    directory = _make_directory(dir)
    suffix = f"{log_suffix}-rank{rank:03}" if rank else log_suffix
    outputs = [
        make_output_format(name, directory, suffix, append=append, **(options or {}).get(name, {})) for name in names
    ]
    return Logger(str(directory), outputs)


def make_output_format(
    format: str, ev_dir: PathLike, log_suffix: str = "", *, append: bool = False, **options: Any
) -> KVWriter:
    """Open one format, by name, in a directory."""
    _check_format(format)
    if format == "stdout":
        return HumanOutputFormat()
    open_format, pattern = _FILE_FORMATS[format]
    path = _make_directory(ev_dir) / pattern.format(suffix=log_suffix)
    try:
        return open_format(path, append=append, **options)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another log directory.") from None


def format_names(format_strs: Iterable[str] | None, rank: int) -> list[str]:
    """The formats that were given, or else those of the variables, once they are known to be usable."""
    origin = ""
    if format_strs is None:
        variable, default = ("OPENAI_LOG_FORMAT_MPI", "log") if rank else ("OPENAI_LOG_FORMAT", "stdout,log,csv")
        format_strs, origin = os.environ.get(variable, default), f" in {variable}"
    if isinstance(format_strs, str):
        format_strs = [name.strip() for name in format_strs.split(",")]
    names = list(dict.fromkeys(filter(None, format_strs)))
    for name in names:
        _check_format(name, origin)
    return names


def _check_format(name: str, origin: str = "") -> None:
    if name not in _FORMAT_NAMES:
        raise UsageError(
            f"Unknown log format {name!r}{origin}.{suggestion(str(name), _FORMAT_NAMES)} "
            f"Choose from {', '.join(_FORMAT_NAMES)}."
        )
    if name == "wandb" and importlib.util.find_spec("wandb") is None:
        raise UsageError(f"The log format wandb{origin} needs its client. Run: pip install wandb")


def _make_directory(name: PathLike) -> Path:
    directory = Path(name).expanduser()
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot use {directory} for logs: {error.strerror}. Choose another directory.") from None
    return directory
