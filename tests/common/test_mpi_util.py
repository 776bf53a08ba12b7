import pytest

from baselines.common import mpi_util
from baselines.common.errors import UsageError
from tests.support.mpi import run_ranks


def use_every_helper(path):
    from mpi4py import MPI

    from baselines.common.graph.tensorflow import tf

    comm = MPI.COMM_WORLD
    rank = comm.Get_rank()
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        variable = tf.compat.v1.Variable(5.0 + rank)
        session.run(variable.initializer)
        mpi_util.sync_from_root(session, [variable])
        synced = float(session.run(variable))
    values = {"both": 1.0 + 2 * rank} | ({"one": 7.0} if rank else {})
    with pytest.raises(UsageError, match="Only 1 of 2 ranks have 'one'"):
        mpi_util.dict_gather(comm, values)
    with pytest.raises(UsageError, match="Rank 0 cannot share"):
        mpi_util.share_file(comm, path)
    return (
        synced,
        mpi_util.get_local_rank_size(comm),
        [mpi_util.dict_gather(comm, values, op, assert_all_have_data=False) for op in ("mean", "sum")],
        mpi_util.mpi_weighted_mean(comm, {name: (value, 1 + 2 * rank) for name, value in values.items()}),
    )


@pytest.mark.mpi
def test_two_ranks(tmp_path):
    gathered = [{"both": 2, "one": 7}, {"both": 4, "one": 7}]
    assert run_ranks(2, use_every_helper, tmp_path / "absent") == [
        (5, (0, 2), gathered, {"both": 2.5, "one": 7}),
        (5, (1, 2), gathered, {}),
    ]
