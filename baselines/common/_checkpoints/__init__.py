"""Checkpoint files: a zip of arrays and JSON, which runs no code when it is read."""
