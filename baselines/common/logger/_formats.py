"""The formats in which a logger writes its rows, and their readers."""

import importlib.util
import io
import itertools
import json
import math
import os
import secrets
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from baselines.common._files import replacing
from baselines.common._signals import Interrupted
from baselines.common.errors import UsageError, suggestion
from baselines.common.logger._tables import (
    PathLike,
    Table,
    as_cell,
    as_utf8,
    encode,
    python_strings,
    read_objects,
    read_table,
)

if TYPE_CHECKING:
    import pandas
    import tensorflow as tf
    from PIL.Image import Image
    from tensorboard.compat.proto.event_pb2 import Event

_CELL_WIDTH = 30
_SECONDS_TO_UPLOAD = 60  # at a run's end, where the client would wait for ever


class KVWriter:
    """A format that takes rows of named values."""

    def writekvs(self, kvs: Mapping[str, object]) -> None:
        """Write one row."""
        raise NotImplementedError

    def rewind(self, env_steps: int) -> None:
        """Drop the rows that are further on than `env_steps`, where the format can."""

    def write_config(self, config: Mapping[str, object]) -> None:
        """Record a run's settings, where the format can."""

    def write_graph(self, graph: "tf.Graph") -> None:
        """Record a TensorFlow graph, where the format can."""

    def write_image(self, name: str, image: "Image") -> None:
        """Record a Pillow image beside the last row, where the format can."""

    def close(self) -> None:
        """Release whatever the format holds open."""


class SeqWriter:
    """A format that takes lines of text, given as words."""

    def writeseq(self, seq: Iterable[str]) -> None:
        """Write one line."""
        raise NotImplementedError

    def close(self) -> None:
        """Release whatever the format holds open."""


def as_number(value: Any) -> float | None:
    """Return a number or a one-element array or tensor as a float, and anything else as None."""
    if isinstance(value, str | bytes):
        return None
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError):  # the last is PyTorch's, for several elements
        return None


class HumanOutputFormat(KVWriter, SeqWriter):
    """Write to a path, to an open stream, or by default to whatever `sys.stdout` is at the time."""

    def __init__(self, filename_or_file: PathLike | TextIO | None = None, *, append: bool = False) -> None:
        self._owns_stream = isinstance(filename_or_file, str | os.PathLike)
        self._stream: Any = filename_or_file
        if isinstance(filename_or_file, str | os.PathLike):
            self._stream = Path(filename_or_file).open("a" if append else "w", encoding="utf-8")  # noqa: SIM115

    @property
    def _is_stdout(self) -> bool:
        return self._stream in (None, sys.stdout)

    def writekvs(self, kvs: Mapping[str, object]) -> None:
        if kvs:
            self._write(_two_columns(kvs))

    def writeseq(self, seq: Iterable[str]) -> None:
        self._write(" ".join(seq))

    def close(self) -> None:
        if self._owns_stream:
            self._stream.close()

    def _write(self, text: str) -> None:
        stream = sys.stdout if self._stream is None else self._stream
        # A progress bar must be cleared while we print. None exists before tqdm is imported.
        tqdm = None if self._owns_stream else sys.modules.get("tqdm")
        with tqdm.tqdm.external_write_mode(file=stream) if tqdm else nullcontext():
            encoding = getattr(stream, "encoding", None) or "utf-8"
            print(text.encode(encoding, "backslashreplace").decode(encoding) + "\n", end="", file=stream, flush=True)


def _two_columns(kvs: Mapping[str, object]) -> str:
    keys = sorted(kvs, key=lambda key: str(key).lower())
    short = [_shorten(str(key)) for key in keys]
    uses = Counter(short)  # keys that would look alike stay whole
    labels = [text if uses[text] == 1 else str(key) for key, text in zip(keys, short, strict=True)]
    cells = [_cell(kvs[key]) for key in keys]
    left, right = max(map(len, labels)), max(map(len, cells))
    lines = [f"| {key:{left}} | {cell:{right}} |" for key, cell in zip(labels, cells, strict=True)]
    rule = "-" * len(lines[0])
    return "\n".join([rule, *lines, rule])


def _cell(value: object) -> str:
    number = as_number(value)
    if number is None:
        return _shorten(str(value))
    return f"{number:<8.0f}" if number.is_integer() and abs(number) < 1e15 else f"{number:<8.3g}"


def _shorten(text: str) -> str:
    line = " ".join(text.splitlines())
    return line if len(line) <= _CELL_WIDTH else line[: _CELL_WIDTH - 3] + "..."


class CSVOutputFormat(KVWriter):
    """Write one rectangular, quoted table. Columns start sorted, and later keys follow."""

    def __init__(self, filename: PathLike, *, append: bool = False) -> None:
        self._path = Path(filename).absolute()
        self.keys: list[str] = []
        self._stamp: tuple[int, int] | None = None
        self._table: Table | None = None  # until the next row, so that a resume reads the file once
        if append:
            self._rewrite(self.table())
        else:
            self._path.write_bytes(b"")

    def writekvs(self, kvs: Mapping[str, object]) -> None:
        if not kvs:
            return
        row = {as_cell(str(key).strip()): as_cell(value) for key, value in kvs.items()}
        # A file that another program saved meanwhile may be in another dialect.
        if row.keys() - self.keys or self._stamp != self._current_stamp():
            # At the start of a line, a name with a "#" would look like a comment.
            self._rewrite(self.table().reshaped(sorted(row, key=lambda name: (name.startswith("#"), name))))
        with self._path.open("ab") as file:
            file.write(encode([[row.get(key, "") for key in self.keys]]))
        self._stamp, self._table = self._current_stamp(), None

    def rewind(self, env_steps: int) -> None:
        table = self.table()
        if (past := table.numbers(["env_steps"])["env_steps"] > env_steps).any():
            self._rewrite(table.reshaped(rows=past.argmax()))

    def table(self) -> Table:
        """What the file holds."""
        stamp = self._current_stamp()
        if self._table is not None and stamp == self._stamp:
            return self._table
        return read_table(self._path) if stamp and stamp[0] else Table()

    def _rewrite(self, table: Table) -> None:
        """Replace the file in one step, so that neither a reader nor a crash meets half a table."""
        with replacing(self._path) as file:
            file.write(table.content)
        self.keys = list(table.header)
        self._stamp, self._table = self._current_stamp(), table

    def _current_stamp(self) -> tuple[int, int] | None:
        """The file's size and time, or None if it is gone."""
        try:
            status = self._path.stat()
        except FileNotFoundError:
            return None
        return status.st_size, status.st_mtime_ns


def read_csv(fname: PathLike) -> "pandas.DataFrame":
    """Read progress.csv, even while it is being written or after a spreadsheet has saved it."""
    return read_table(Path(fname).expanduser()).frame(fname)


class JSONOutputFormat(KVWriter):
    """Write an object on each line. Arrays become numbers or lists, and other objects text."""

    def __init__(self, filename: PathLike, *, append: bool = False) -> None:
        self._path = Path(filename).absolute()
        self._rewrite(read_objects(self._path) if append and self._path.exists() else [])

    def writekvs(self, kvs: Mapping[str, object]) -> None:
        if kvs:
            with self._path.open("ab") as file:
                file.write(_json_line(kvs))

    def rewind(self, env_steps: int) -> None:
        rows = read_objects(self._path)
        self._rewrite(itertools.takewhile(lambda row: not (as_number(row.get("env_steps")) or 0) > env_steps, rows))

    def _rewrite(self, rows: Iterable[Mapping[str, object]]) -> None:
        with replacing(self._path) as file:
            file.writelines(map(_json_line, rows))


def _json_line(row: Mapping[str, object]) -> bytes:
    def plain(value: object) -> object:
        return value.tolist() if hasattr(value, "tolist") else str(value)

    return json.dumps(dict(row), default=plain).encode() + b"\n"


@python_strings()
def read_json(fname: PathLike) -> "pandas.DataFrame":
    """Read progress.json, leaving out a half-written last row."""
    import pandas

    return pandas.DataFrame(read_objects(Path(fname).expanduser()))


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
