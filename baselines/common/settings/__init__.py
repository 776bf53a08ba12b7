"""Declaring, checking and resolving the settings of a run."""
