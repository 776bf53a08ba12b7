"""Measuring how a model does on Procgen levels that it has not seen."""
