import pytest

from baselines.common import mpi_util
from baselines.common.errors import UsageError
from tests.support.mpi import run_ranks


def use_every_helper(path):
    from mpi4py import MPI

    comm = MPI.COMM_WORLD
    rank = comm.Get_rank()
    values = {"both": 1.0 + 2 * rank} | ({"one": 7.0} if rank else {})
    with pytest.raises(UsageError, match="Only 1 of 2 ranks have 'one'"):
        mpi_util.dict_gather(comm, values)
    with pytest.raises(UsageError, match="Rank 0 cannot share"):
        mpi_util.share_file(comm, path)
    return (
        mpi_util.get_local_rank_size(comm),
        [mpi_util.dict_gather(comm, values, op, assert_all_have_data=False) for op in ("mean", "sum")],
        mpi_util.mpi_weighted_mean(comm, {name: (value, 1 + 2 * rank) for name, value in values.items()}),
    )


@pytest.mark.mpi
def test_two_ranks(tmp_path):
    gathered = [{"both": 2, "one": 7}, {"both": 4, "one": 7}]
    assert run_ranks(2, use_every_helper, tmp_path / "absent") == [
        ((0, 2), gathered, {"both": 2.5, "one": 7}),
        ((1, 2), gathered, {}),
    ]
