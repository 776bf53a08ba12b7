"""Monitor files, under the original's names."""

from baselines.common._monitor import Monitor, ResultsWriter
from baselines.common.logger._monitor_results import LoadMonitorResultsError, get_monitor_files, load_results

__all__ = ["LoadMonitorResultsError", "Monitor", "ResultsWriter", "get_monitor_files", "load_results"]
