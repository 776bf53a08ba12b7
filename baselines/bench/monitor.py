"""Monitor files, under the original's names."""

from baselines.common.logger.monitor_results import LoadMonitorResultsError, get_monitor_files, load_results
from baselines.common.monitor import Monitor, ResultsWriter

__all__ = ["LoadMonitorResultsError", "Monitor", "ResultsWriter", "get_monitor_files", "load_results"]
