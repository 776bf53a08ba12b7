"""What only projects written for the original use. `_system/old_names.py` gives it the original's import paths.

All of it works on the caller's default graph and session, which no algorithm here does.
"""
