"""Recording episode scores and reading them back."""

from baselines.bench.monitor import LoadMonitorResultsError, Monitor, ResultsWriter, get_monitor_files, load_results

__all__ = ["LoadMonitorResultsError", "Monitor", "ResultsWriter", "get_monitor_files", "load_results"]
