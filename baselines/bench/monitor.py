"""Reading a folder of monitor files, beside the classes that write them."""

import csv
import io
import os
from pathlib import Path
from typing import TYPE_CHECKING

from baselines.common.errors import UsageError
from baselines.common.monitor import EXTENSION, Monitor, ResultsWriter, parse_header, read_complete_part

if TYPE_CHECKING:
    import pandas

__all__ = ["LoadMonitorResultsError", "Monitor", "ResultsWriter", "get_monitor_files", "load_results"]


class LoadMonitorResultsError(UsageError):
    """A folder holds no readable monitor file."""


def get_monitor_files(dir: str | os.PathLike[str]) -> list[str]:
    return sorted(str(path) for path in Path(dir).expanduser().glob(f"*{EXTENSION}"))


def load_results(dir: str | os.PathLike[str]) -> "pandas.DataFrame":
    """Merge a folder's monitor files in order of time. `t` counts from the earliest start; `.headers` lists them."""
    import pandas

    frames, headers = [], []
    for filename in get_monitor_files(dir):
        comment, table = read_complete_part(Path(filename))
        if not table:
            continue
        if not {"r", "l", "t"} <= set(table[0]):
            raise LoadMonitorResultsError(f"{filename} lacks the columns r, l and t. Move it out of the folder.")
        text = io.StringIO()
        csv.writer(text).writerows(table)
        text.seek(0)
        frames.append(pandas.read_csv(text))
        headers.append(parse_header(comment))
    if not frames:
        raise LoadMonitorResultsError(f"No *{EXTENSION} file with a table is in {dir}. Give the folder of one run.")

    first_start = min((header["t_start"] for header in headers if "t_start" in header), default=0.0)
    for frame, header in zip(frames, headers, strict=True):
        frame["t"] += header.get("t_start", first_start) - first_start
    # An empty table would turn every column's type into `object`.
    merged = pandas.concat([frame for frame in frames if len(frame)] or frames)
    merged = merged.sort_values("t", kind="stable").reset_index()
    object.__setattr__(merged, "headers", headers)  # plain assignment warns that it makes no column
    return merged
