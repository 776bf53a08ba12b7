"""Using a saved model: rebuilding it with its environment, scoring it and watching it play."""

from baselines.common.playback._playing import play

__all__ = ["play"]
