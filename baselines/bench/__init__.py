"""Recording episode scores and reading them back."""

from baselines.common.logger import LoadMonitorResultsError, ResultsWriter, get_monitor_files, load_results
from baselines.common.wrappers import Monitor

__all__ = ["LoadMonitorResultsError", "Monitor", "ResultsWriter", "get_monitor_files", "load_results"]
