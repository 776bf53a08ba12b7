"""Recording transitions, as data for dynamics models."""

from baselines.common.recording._recorder import RecordingSettings, record

__all__ = ["record"]
