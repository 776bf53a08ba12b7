"""The tabular logger. It imports neither TensorFlow nor MPI; `baselines.logger` is its front for scripts."""

from baselines.common.logger._configuration import (
    configure,
    configured,
    format_names,
    get_current,
    make_logger,
    make_output_format,
    reset,
    scoped_configure,
    using,
)
from baselines.common.logger._core import DEBUG, DISABLED, ERROR, INFO, WARN, KVWriter, Logger, PathLike, SeqWriter
from baselines.common.logger._dashboards import TensorBoardOutputFormat, read_tb
from baselines.common.logger._monitor_files import (
    EXTENSION,
    LoadMonitorResultsError,
    NoMonitorFilesError,
    ResultsWriter,
    get_monitor_files,
    load_results,
    parse_header,
)
from baselines.common.logger._tables import LogWarning, aligned, as_cell, as_utf8, encode, note, read_text
from baselines.common.logger._text_formats import (
    CSVOutputFormat,
    HumanOutputFormat,
    JSONOutputFormat,
    read_csv,
    read_json,
)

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
