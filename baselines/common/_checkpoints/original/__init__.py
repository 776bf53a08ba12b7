"""Checkpoints that OpenAI Baselines wrote. They are only ever read."""
