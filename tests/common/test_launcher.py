import pytest

from baselines.common._machine import launcher_rank, launcher_size
from baselines.common.errors import UsageError


@pytest.mark.parametrize(
    ("variables", "rank", "size"),
    [
        ({}, 0, None),
        ({"PMI_RANK": "2", "PMI_SIZE": "4"}, 2, 4),
        ({"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "3"}, 1, 3),
        ({"PMIX_RANK": "5"}, 5, None),
    ],
)
def test_rank_and_size(monkeypatch, variables, rank, size):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert (launcher_rank(), launcher_size()) == (rank, size)


def test_a_bad_value_is_named(monkeypatch):
    monkeypatch.setenv("PMI_RANK", "first")
    with pytest.raises(UsageError, match="PMI_RANK is 'first'"):
        launcher_rank()
