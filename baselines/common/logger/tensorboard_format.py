"""TensorBoard event files.

TensorBoard's EventFileWriter and loaders import TensorFlow wherever it is installed, so this uses the record
writer and reader beneath them.
"""

import os
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from baselines.common.errors import UsageError
from baselines.common.logger.writers import KVWriter, PathLike, as_number

if TYPE_CHECKING:
    import pandas


class TensorBoardOutputFormat(KVWriter):
    """Write each row's numbers as scalars. The step is the row's `env_steps`, or else its number, from 1."""

    def __init__(self, dir: PathLike, *, append: bool = False) -> None:
        from tensorboard.summary.writer.record_writer import RecordWriter

        directory = Path(dir)
        directory.mkdir(parents=True, exist_ok=True)
        self._dumps = sum(event.HasField("summary") for event in _events(directory)) if append else 0
        # TensorBoard reads files in the order of their names.
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        path = directory / f"events.out.tfevents.{seconds}.{nanoseconds:09}.{os.getpid()}"
        self._records = RecordWriter(path.open("wb"))
        self._write_event(file_version="brain.Event:2")

    def writekvs(self, kvs: Mapping[str, Any]) -> None:
        if not kvs:
            return
        self._dumps += 1
        numbers = {str(key): number for key, value in kvs.items() if (number := as_number(value)) is not None}
        scalars = [{"tag": key, "simple_value": number} for key, number in numbers.items()]
        self._write_event(step=int(numbers.get("env_steps", self._dumps)), summary={"value": scalars})

    def rewind(self, env_steps: int) -> None:
        # Event files are never rewritten. This event tells readers to forget everything from its step on.
        self._write_event(step=env_steps + 1, session_log={"status": "START"})

    def close(self) -> None:
        self._records.close()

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
    rows: defaultdict[int, dict[str, float]] = defaultdict(dict)
    for event in _events(source):
        if not event.HasField("summary"):
            if event.HasField("session_log") and event.session_log.status == event.session_log.START:
                rows = defaultdict(dict, {step: row for step, row in rows.items() if step < event.step})
            continue
        scalars = (value for value in event.summary.value if value.HasField("simple_value"))
        rows[event.step].update((scalar.tag, scalar.simple_value) for scalar in scalars)
    return pandas.DataFrame([rows[step] for step in sorted(rows)]).sort_index(axis="columns")


def _events(source: Path) -> Iterator[Any]:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.compat.tensorflow_stub import errors, pywrap_tensorflow

    for path in sorted(source.glob("events.*")) if source.is_dir() else [source]:
        reader = pywrap_tensorflow.PyRecordReader_New(str(path))
        with suppress(errors.OutOfRangeError, errors.DataLossError):  # the end, or a half-written last record
            while True:
                reader.GetNext()
                yield Event.FromString(reader.record())
