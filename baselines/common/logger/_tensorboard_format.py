"""TensorBoard event files.

TensorBoard's EventFileWriter and loaders import TensorFlow wherever it is installed, so this uses the record
writer and reader beneath them.
"""

import io
import json
import math
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from baselines.common.errors import UsageError
from baselines.common.logger._writers import KVWriter, PathLike, as_number

if TYPE_CHECKING:
    import pandas


class TensorBoardOutputFormat(KVWriter):
    """Write each row's numbers as scalars. The step is the latest `env_steps`, or else the row's number, from 1."""

    def __init__(self, dir: PathLike, *, append: bool = False) -> None:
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
            # TensorBoard takes only a second start for a restart. This one also hides an earlier run in the folder.
            self._start_at(0)

    def writekvs(self, kvs: Mapping[str, Any]) -> None:
        if not kvs:
            return
        numbers = {str(key): number for key, value in kvs.items() if (number := as_number(value)) is not None}
        scalars = [{"tag": key, "simple_value": number} for key, number in numbers.items()]
        if math.isfinite(numbers.get("env_steps", math.nan)):
            self._step, self._follows_env_steps = int(numbers["env_steps"]), True
        elif not self._follows_env_steps:
            self._step += 1
        self._write_values(*scalars)

    def write_config(self, config: Mapping[str, Any]) -> None:
        # The indent makes it a block of code, in which Markdown leaves underscores and asterisks alone.
        text = "\n".join(f"    {name}: {json.dumps(value, default=str)}" for name, value in config.items())
        tensor = {"dtype": "DT_STRING", "string_val": [text.encode(errors="replace")]}
        self._write_values({"tag": "config", "tensor": tensor, "metadata": {"plugin_data": {"plugin_name": "text"}}})

    def write_graph(self, graph: Any) -> None:
        self._write_event(graph_def=graph.as_graph_def(add_shapes=True).SerializeToString())

    def write_image(self, name: str, image: Any) -> None:
        image.save(png := io.BytesIO(), "PNG")
        encoded = {"height": image.height, "width": image.width, "encoded_image_string": png.getvalue()}
        self._write_values({"tag": name, "image": encoded})

    def rewind(self, env_steps: int) -> None:
        self._step = min(self._step, env_steps)
        self._start_at(env_steps + 1)

    def close(self) -> None:
        self._records.close()

    def _start_at(self, step: int) -> None:
        """Event files are never rewritten. This event tells readers to forget everything from its step on."""
        self._write_event(step=step, session_log={"status": "START"})

    def _write_values(self, *values: dict[str, Any]) -> None:
        self._write_event(step=self._step, summary={"value": values})

    def _write_event(self, **fields: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event

        self._records.write(Event(wall_time=time.time(), **fields).SerializeToString())
        self._records.flush()


def read_tb(path: PathLike) -> "pandas.DataFrame":
    """Read an event file, or a directory of them, into one row for each step and one column for each scalar."""
    import pandas

    source = Path(path).expanduser()
    if not source.exists():
        raise UsageError(f"{source} does not exist. Pass an event file, or a run's tb directory.")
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


def _events(source: Path) -> Iterator[Any]:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.tensorflow_stub import errors, pywrap_tensorflow

    for path in sorted(source.glob("events.*")) if source.is_dir() else [source]:
        reader = pywrap_tensorflow.PyRecordReader_New(str(path))
        with suppress(errors.OutOfRangeError, errors.DataLossError):  # the end, or a half-written last record
            while True:
                reader.GetNext()
                yield Event.FromString(reader.record())
