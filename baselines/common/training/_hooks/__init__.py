"""A run's extras, each a callback."""
