import functools
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.algorithms import USUAL, WITH_IMITATORS
from tests.support.probes import Drift


class Finished(NamedTuple):
    model: object
    folder: Path


@pytest.fixture(scope="session")
def finished(tmp_path_factory):
    """Gives the named algorithm's run with the `USUAL` settings. It is trained once, so tests only read it."""

    @functools.cache
    def train(name):
        algorithm, folder = WITH_IMITATORS[name], tmp_path_factory.mktemp(name)
        outputs = {"log_path": folder, "save_interval": 2, "plot_curves": True, "info_keywords": ["sum:time", "label"]}
        return Finished(algorithm.briefly(algorithm.factory(Drift), **USUAL | outputs), folder)

    return train
