"""Recording transitions, as data for dynamics models."""

from baselines.common.recording.recorder import record

__all__ = ["record"]
