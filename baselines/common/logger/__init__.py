"""The tabular logger. It imports neither TensorFlow nor MPI; `baselines.logger` is its front for scripts."""

from baselines.common.logger.core import DEBUG, DISABLED, ERROR, INFO, WARN, Logger
from baselines.common.logger.csv_format import CSVOutputFormat, read_csv
from baselines.common.logger.current import configure, configured, get_current, reset, scoped_configure, using
from baselines.common.logger.factory import make_logger, make_output_format
from baselines.common.logger.human_format import HumanOutputFormat
from baselines.common.logger.json_format import JSONOutputFormat, read_json
from baselines.common.logger.tables import LogWarning
from baselines.common.logger.tensorboard_format import TensorBoardOutputFormat, read_tb
from baselines.common.logger.writers import KVWriter, SeqWriter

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
