"""Rendering environments, and filming them into MP4 files."""
