"""These tests need the real gym. `make test-gym` runs them with each version; without gym they are deselected."""

import importlib.metadata
import importlib.util
from pathlib import Path


def pytest_collection_modifyitems(config, items):
    version = importlib.metadata.version("gym") if importlib.util.find_spec("gym") else None

    def can_run(item):
        if not item.path.is_relative_to(Path(__file__).parent):
            return True
        return version == "0.15.7" if item.path.name == "test_atari_py.py" else version is not None

    config.hook.pytest_deselected(items=[item for item in items if not can_run(item)])
    items[:] = filter(can_run, items)
