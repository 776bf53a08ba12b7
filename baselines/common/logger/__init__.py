"""The tabular logger. It imports neither TensorFlow nor MPI; `baselines.logger` is its front for scripts."""

from baselines.common.logger._core import DEBUG, DISABLED, ERROR, INFO, WARN, Logger
from baselines.common.logger._csv_format import CSVOutputFormat, read_csv
from baselines.common.logger._current import configure, configured, get_current, reset, scoped_configure, using
from baselines.common.logger._factory import format_names, make_logger, make_output_format
from baselines.common.logger._human_format import HumanOutputFormat
from baselines.common.logger._json_format import JSONOutputFormat, read_json
from baselines.common.logger._monitor_files import (
    EXTENSION,
    LoadMonitorResultsError,
    NoMonitorFilesError,
    ResultsWriter,
    get_monitor_files,
    load_results,
    parse_header,
)
from baselines.common.logger._tables import LogWarning, encode, note, read_table, read_text
from baselines.common.logger._tensorboard_format import TensorBoardOutputFormat, read_tb
from baselines.common.logger._writers import KVWriter, PathLike, SeqWriter

__all__ = [
    "DEBUG",
    "DISABLED",
    "ERROR",
    "INFO",
    "WARN",
    "CSVOutputFormat",
    "HumanOutputFormat",
    "JSONOutputFormat",
    "KVWriter",
    "LogWarning",
    "Logger",
    "SeqWriter",
    "TensorBoardOutputFormat",
    "configure",
    "configured",
    "get_current",
    "make_logger",
    "make_output_format",
    "read_csv",
    "read_json",
    "read_tb",
    "reset",
    "scoped_configure",
    "using",
]
