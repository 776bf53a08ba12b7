"""The logger behind `baselines.logger`. It imports neither TensorFlow nor MPI."""

import importlib.util
import io
import json
import math
import os
import secrets
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from baselines.common._files import replacing
from baselines.common._machine import launcher_rank
from baselines.common._signals import Interrupted
from baselines.common.errors import UsageError, suggestion
from baselines.common.logger._core import (
    DEBUG,
    DISABLED,
    ERROR,
    INFO,
    WARN,
    CSVOutputFormat,
    HumanOutputFormat,
    JSONOutputFormat,
    KVWriter,
    Logger,
    PathLike,
    SeqWriter,
    as_number,
    read_csv,
    read_json,
)
from baselines.common.logger._tables import (
    EXTENSION,
    LoadMonitorResultsError,
    LogWarning,
    NoMonitorFilesError,
    ResultsWriter,
    as_utf8,
    encode,
    get_monitor_files,
    load_results,
    merge_monitors,
    note,
    read_text,
    write_csv,
)

if TYPE_CHECKING:
    import pandas
    import tensorflow as tf
    from mpi4py.MPI import Comm
    from PIL.Image import Image
    from tensorboard.compat.proto.event_pb2 import Event

_SECONDS_TO_UPLOAD = 60  # at a run's end, where the client would wait for ever


class TensorBoardOutputFormat(KVWriter):
    """Write numbers as scalars. The step is the latest `env_steps`, or else the row's number."""

    def __init__(self, dir: PathLike, *, append: bool = False) -> None:
        # TensorBoard's own EventFileWriter and loaders import TensorFlow wherever it is installed.
        from tensorboard.summary.writer.record_writer import RecordWriter

        directory = Path(dir)
        directory.mkdir(parents=True, exist_ok=True)
        earlier = _rows(directory) if append else {}
        self._step = max(earlier, default=0)
        self._follows_env_steps = any("env_steps" in row for row in earlier.values())
        # TensorBoard reads files in the order of their names.
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        path = directory / f"events.out.tfevents.{seconds}.{nanoseconds:09}.{os.getpid()}"
        self._records = RecordWriter(path.open("wb"))
        self._write_event(file_version="brain.Event:2")
        if not earlier:
            # TensorBoard ignores a run's first START. This one also hides an earlier run.
            self._start_at(0)

    def writekvs(self, kvs: Mapping[str, object]) -> None:
        if not kvs:
            return
        numbers = {str(key): number for key, value in kvs.items() if (number := as_number(value)) is not None}
        scalars = [{"tag": as_utf8(key), "simple_value": number} for key, number in numbers.items()]
        if math.isfinite(numbers.get("env_steps", math.nan)):
            self._step, self._follows_env_steps = int(numbers["env_steps"]), True
        elif not self._follows_env_steps:
            self._step += 1
        self._write_values(*scalars)

    def write_config(self, config: Mapping[str, object]) -> None:
        # The indent makes it a block of code, in which Markdown leaves underscores and asterisks alone.
        text = "\n".join(f"    {name}: {json.dumps(value, default=str)}" for name, value in config.items())
        tensor = {"dtype": "DT_STRING", "string_val": [text.encode(errors="replace")]}
        self._write_values({"tag": "config", "tensor": tensor, "metadata": {"plugin_data": {"plugin_name": "text"}}})

    def write_graph(self, graph: "tf.Graph") -> None:
        self._write_event(graph_def=graph.as_graph_def(add_shapes=True).SerializeToString())

    def write_image(self, name: str, image: "Image") -> None:
        image.save(png := io.BytesIO(), "PNG")
        encoded = {"height": image.height, "width": image.width, "encoded_image_string": png.getvalue()}
        self._write_values({"tag": name, "image": encoded})

    def rewind(self, env_steps: int) -> None:
        self._step = min(self._step, env_steps)
        self._start_at(env_steps + 1)

    def close(self) -> None:
        self._records.close()

    def _start_at(self, step: int) -> None:
        """Tell readers to forget everything from this step on. Event files are never rewritten."""
        self._write_event(step=step, session_log={"status": "START"})

    def _write_values(self, *values: Mapping[str, object]) -> None:
        self._write_event(step=self._step, summary={"value": values})

    def _write_event(self, **fields: object) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._records.flush()


def read_tb(path: PathLike) -> "pandas.DataFrame":
    """Read an event file, or a directory of them, into a row for each step."""
    import pandas

    source = Path(path).expanduser()
    if not source.exists():
        raise UsageError(f"{source} does not exist.")
    rows = _rows(source)
    return pandas.DataFrame([rows[step] for step in sorted(rows)]).sort_index(axis="columns")


def _rows(source: Path) -> dict[int, dict[str, float]]:
    rows: dict[int, dict[str, float]] = {}
    for event in _events(source):
        if event.session_log.status == event.session_log.START:
            rows = {step: row for step, row in rows.items() if step < event.step}
        scalars = {value.tag: value.simple_value for value in event.summary.value if value.HasField("simple_value")}
        if math.isclose(scalars.get("env_steps", math.nan), event.step, rel_tol=1e-6):
            scalars["env_steps"] = event.step  # a scalar has 24 bits, and the step is exact
        if scalars:
            rows.setdefault(event.step, {}).update(scalars)
    return rows


def _events(source: Path) -> Iterator["Event"]:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.tensorflow_stub import errors, pywrap_tensorflow

    for path in sorted(source.glob("events.*")) if source.is_dir() else [source]:
        reader = pywrap_tensorflow.PyRecordReader_New(str(path))
        with suppress(errors.OutOfRangeError, errors.DataLossError):  # the end, or a cut record
            while True:
                reader.GetNext()
                yield Event.FromString(reader.record())


class WandbOutputFormat(KVWriter):
    """Log to Weights & Biases. Its variables, such as WANDB_MODE, apply as usual.

    `options` go to `wandb.init`. With `append`, this folder's run is resumed under its id.
    """

    def __init__(self, dir: PathLike, *, append: bool = False, **options: Any) -> None:
        import wandb

        directory = Path(dir).absolute()
        id_file = directory / "run-id"
        earlier = id_file.read_text().strip() if append and id_file.exists() else ""
        run_id = os.environ.get("WANDB_RUN_ID") or earlier or secrets.token_hex(8)
        with replacing(id_file) as file:
            file.write(run_id.encode())
        options.setdefault("name", os.environ.get("WANDB_NAME") or directory.parent.name)
        timeout = os.environ.get("WANDB_FINISH_TIMEOUT") or _SECONDS_TO_UPLOAD
        # The client would upload the command's flags with any secrets in them.
        command, sys.argv = sys.argv, sys.argv[:1]
        try:
            self._run = wandb.init(
                id=run_id,
                resume="allow" if earlier else None,
                dir=directory.parent,  # the client adds "wandb"
                reinit="create_new",  # a run that the caller has opened is left alone
                settings=wandb.Settings(console="off", finish_timeout=float(timeout)),
                **options,
            )
        finally:
            sys.argv = command
        self._env_steps: float | None = None

    def writekvs(self, kvs: Mapping[str, object]) -> None:
        row = {str(key): value if isinstance(value, str) else as_number(value) for key, value in kvs.items()}
        if (env_steps := as_number(kvs.get("env_steps"))) is not None:
            if self._env_steps is None:
                # The client's own step may only rise, so it would drop a resumed run's first rows.
                self._run.define_metric("*", step_metric="env_steps")
            self._env_steps = env_steps
        self._log({key: value for key, value in row.items() if value is not None})

    def write_config(self, config: Mapping[str, object]) -> None:
        self._run.config.update(dict(config), allow_val_change=True)  # a resume may change some

    def write_image(self, name: str, image: "Image") -> None:
        import wandb

        self._log({name: wandb.Image(image)})

    def close(self) -> None:
        if isinstance(error := sys.exception(), Interrupted) and error.number != signal.SIGINT:
            self._run.mark_preempting()
        self._run.finish(exit_code=int(error is not None))

    def _log(self, row: Mapping[str, object]) -> None:
        if row:
            self._run.log(dict(row) if self._env_steps is None else {"env_steps": self._env_steps, **row})


_FILE_FORMATS: dict[str, tuple[Callable[..., KVWriter], str]] = {
    "log": (HumanOutputFormat, "log{suffix}.txt"),
    "csv": (CSVOutputFormat, "progress{suffix}.csv"),
    "json": (JSONOutputFormat, "progress{suffix}.json"),
    "tensorboard": (TensorBoardOutputFormat, "tb{suffix}"),
    "wandb": (WandbOutputFormat, "wandb{suffix}"),
}


def make_logger(
    dir: PathLike | None,
    format_strs: Iterable[str] | None = None,
    *,
    rank: int,
    append: bool = False,
    log_suffix: str = "",
    options: Mapping[str, Mapping[str, object]] | None = None,
) -> Logger:
    """Build one rank's logger without making it current.

    Without `format_strs`, rank 0 follows OPENAI_LOG_FORMAT and the others OPENAI_LOG_FORMAT_MPI.
    Without a directory, only rank 0's stdout is left. `append` continues the files that are
    there. `options` has further arguments for formats, by their names.
    """
    names = format_names(format_strs, rank)
    if dir is None:
        return Logger(None, [HumanOutputFormat()] if rank == 0 and "stdout" in names else [])
    directory = Path(dir).expanduser()
    directory.mkdir(parents=True, exist_ok=True)
    suffix = f"{log_suffix}-rank{rank:03}" if rank else log_suffix
    outputs = [
        make_output_format(name, directory, suffix, append=append, **(options or {}).get(name, {})) for name in names
    ]
    return Logger(str(directory), outputs)


def make_output_format(
    format: str, ev_dir: PathLike, log_suffix: str = "", *, append: bool = False, **options: object
) -> KVWriter:
    """Open one format, by name, in a directory."""
    if format_names([format], 0) == ["stdout"]:
        return HumanOutputFormat()
    open_format, pattern = _FILE_FORMATS[format]
    path = Path(ev_dir, pattern.format(suffix=log_suffix)).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    return open_format(path, append=append, **options)


def format_names(format_strs: Iterable[str] | None, rank: int) -> list[str]:
    """The given formats, or else those of the environment variables, checked."""
    origin = ""
    if format_strs is None:
        variable = "OPENAI_LOG_FORMAT_MPI" if rank else "OPENAI_LOG_FORMAT"
        format_strs = os.environ.get(variable, "log" if rank else "stdout,log,csv")
        origin = f" in {variable}"
    if isinstance(format_strs, str):
        format_strs = [name.strip() for name in format_strs.split(",")]
    names, known = list(dict.fromkeys(filter(None, format_strs))), ["stdout", *_FILE_FORMATS]
    for name in names:
        if name not in known:
            hint = suggestion(str(name), known) or f" Choose from {', '.join(known)}."
            raise UsageError(f"Unknown log format {name!r}{origin}.{hint}")
    if "wandb" in names and importlib.util.find_spec("wandb") is None:
        raise UsageError(f"The log format wandb{origin} needs its client. Run: pip install wandb")
    return names


# Known by identity, because scripts may assign their own to Logger.DEFAULT and Logger.CURRENT.
_UNCONFIGURED = Logger.DEFAULT = Logger.CURRENT = make_logger(None, ["stdout"], rank=launcher_rank())


def get_current() -> Logger:
    """Return the current logger. The unconfigured one prints on rank 0 and writes no files."""
    return Logger.CURRENT or _UNCONFIGURED


def configured() -> Logger | None:
    """Return the current logger, or None if it is only the built-in one."""
    current = get_current()
    return None if current is _UNCONFIGURED else current


@contextmanager
def using(logger: Logger) -> Iterator[Logger]:
    """Make a logger current for a block, then restore the previous one. Neither is closed."""
    previous, Logger.CURRENT = Logger.CURRENT, logger
    try:
        yield logger
    finally:
        Logger.CURRENT = previous


def configure(
    dir: PathLike | None = None,
    format_strs: Iterable[str] | None = None,
    comm: "Comm | None" = None,
    log_suffix: str = "",
) -> None:
    """Start logging to `dir`, or else to OPENAI_LOGDIR, or else to a new temporary directory.

    With `comm`, each row is averaged over that communicator's ranks.
    """
    directory = dir or os.environ.get("OPENAI_LOGDIR")
    if not directory:
        directory = Path(tempfile.gettempdir(), f"openai-{datetime.now():%Y-%m-%d-%H-%M-%S-%f}")
    logger = make_logger(directory, format_strs, rank=launcher_rank(), log_suffix=log_suffix)
    logger.set_comm(comm)
    logger.log("Logging to", logger.get_dir())
    Logger.CURRENT = logger


@contextmanager
def scoped_configure(
    dir: PathLike | None = None, format_strs: Iterable[str] | None = None, comm: "Comm | None" = None
) -> Iterator[None]:
    """Configure a logger for a block, then close it and restore the previous one."""
    with using(get_current()):
        configure(dir, format_strs, comm)
        with closing(get_current()):
            yield


def reset() -> None:
    """Close the current logger and return to the default one."""
    if Logger.CURRENT is not Logger.DEFAULT:
        get_current().close()
        Logger.CURRENT = Logger.DEFAULT
