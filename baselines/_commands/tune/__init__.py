"""Searching for settings with Optuna. Each trial is an ordinary run in a process of its own."""
