"""Reading a folder of monitor files."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from baselines.common.errors import UsageError
from baselines.common.logger._json_format import read_objects
from baselines.common.logger._tables import as_frame, note, read_table
from baselines.common.logger._writers import PathLike
from baselines.common.wrappers import EXTENSION, parse_header

if TYPE_CHECKING:
    import pandas

_OLDEST_EXTENSION = "monitor.json"
_COLUMNS = ("r", "l", "t")


class LoadMonitorResultsError(UsageError):
    """A folder holds no readable monitor file."""


class NoMonitorFilesError(LoadMonitorResultsError):
    """Unlike a damaged file, this is no fault of a run that only logs its progress."""


def get_monitor_files(dir: PathLike) -> list[str]:
    """Hidden files are left out: macOS and spreadsheets put theirs beside a log."""
    found = (path for ending in (EXTENSION, _OLDEST_EXTENSION) for path in Path(dir).expanduser().glob(f"*{ending}"))
    return sorted(str(path) for path in found if not path.name.startswith(("._", ".~", "~$")))


def load_results(dir: PathLike) -> "pandas.DataFrame":
    """Merge a folder's monitor files in order of time. `t` counts from the earliest start; `.headers` lists them."""
    import pandas

    files = {name: found for name in get_monitor_files(dir) if (found := _read(Path(name)))}
    if not files:
        raise NoMonitorFilesError(f"No *{EXTENSION} file with a table is in {dir}. Give the folder of one run.")
    headers = [header for header, _ in files.values()]
    first_start = min((header["t_start"] for header in headers if "t_start" in header), default=0.0)
    for name, (header, frame) in files.items():
        if "t_start" not in header and len(files) > 1:
            note(f"{name} lacks the first line with its t_start, so its episodes may be merged out of order.")
        frame["t"] += header.get("t_start", first_start) - first_start
    frames = [frame for _, frame in files.values()]
    # An empty table would turn every column's type into `object`.
    merged = pandas.concat([frame for frame in frames if len(frame)] or frames)
    merged = merged.sort_values("t", kind="stable").reset_index()
    object.__setattr__(merged, "headers", headers)  # plain assignment warns that it makes no column
    return merged


def _read(path: Path) -> "tuple[dict[str, Any], pandas.DataFrame] | None":
    import pandas

    if path.name.endswith(_OLDEST_EXTENSION):
        header, *episodes = read_objects(path) or [{}]
        frame = pandas.DataFrame(episodes)
    else:
        table = read_table(path)
        header, frame = parse_header(table.comment), as_frame(table, path)
    if frame.columns.empty:
        return None
    if not set(_COLUMNS) <= set(frame.columns):
        raise LoadMonitorResultsError(
            f"{path} lacks the columns r, l and t: its header is {', '.join(frame.columns)}. "
            "Mend it, or move it out of the folder."
        )
    for name in _COLUMNS:
        numbers = pandas.to_numeric(frame[name], errors="coerce")
        # A score may be NaN, but without a length or a time every later episode would be misplaced.
        faults = numbers.isna() & (frame[name].notna() | (name != "r"))
        if faults.any():
            row = int(faults.argmax())
            raise LoadMonitorResultsError(
                f"Row {row + 1} of {path} has {str(frame[name].iloc[row])!r} for {name}, not a number. "
                "Mend or delete that row."
            )
        frame[name] = numbers.astype(float) if name != "l" else numbers
    return header, frame
