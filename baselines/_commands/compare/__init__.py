"""Comparing experiments over tasks, with the uncertainty that their seeds leave."""
