import numpy as np
import psutil
import pytest

from baselines.common.errors import UsageError
from baselines.common.logger import make_logger, read_csv, read_json, read_tb

READERS = {
    "csv": lambda folder: read_csv(folder / "progress.csv"),
    "json": lambda folder: read_json(folder / "progress.json"),
    "tensorboard": lambda folder: read_tb(folder / "tb"),
}


def dump(logger, steps, value):
    for env_steps in steps:
        logger.logkvs({"env_steps": env_steps, "value": value})
        logger.dumpkvs()


@pytest.mark.filterwarnings("ignore:The last row")
@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize(("checkpoint", "kept"), [(0, []), (20, [10, 20]), (25, [10, 20])])
def test_rows_past_the_checkpoint_go(tmp_path, name, killed, checkpoint, kept):
    logger = make_logger(tmp_path, [name], rank=0)
    dump(logger, [10, 20, 30, 40], 1)
    logger.logkv("value", 1)  # a row of the user's own, from the stretch that is lost
    logger.dumpkvs()
    dump(logger, [50], 1)
    if killed:
        logger.close()
        (path,) = (path for path in tmp_path.rglob("*") if path.is_file())
        path.write_bytes(path.read_bytes()[:-3])
        logger = make_logger(tmp_path, [name], rank=0, append=True)
    logger.rewind(checkpoint)
    dump(logger, [35, 2**24 + 1], 2)
    logger.close()
    expected = {"env_steps": [*kept, 35, 2**24 + 1], "value": [1] * len(kept) + [2, 2]}
    assert READERS[name](tmp_path).to_dict("list") == expected


@pytest.mark.parametrize("name", READERS)
def test_a_log_without_append_forgets_the_earlier_one(tmp_path, name):
    for steps in ([10, 20], [15]):
        logger = make_logger(tmp_path, [name], rank=0)
        dump(logger, steps, 1)
        logger.close()
    assert READERS[name](tmp_path)["env_steps"].tolist() == [15]


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux counts the bytes that pass through its cache")
def test_a_row_costs_the_same_bytes_however_long_the_log(tmp_path):
    logger = make_logger(tmp_path, ["log", *READERS], rank=0)

    def traffic(start):
        before = psutil.Process().io_counters()
        dump(logger, range(start, start + 100), 0.5)
        after = psutil.Process().io_counters()
        return after.read_chars + after.write_chars - before.read_chars - before.write_chars

    dump(logger, [20_000], 0.5)
    early = traffic(20_001)
    dump(logger, range(21_000, 23_000), 0.5)
    late = traffic(23_000)
    logger.close()
    # Reading the smallest of the files even once would add more than this.
    assert early > 0 and late - early < (tmp_path / "progress.csv").stat().st_size / 2


def test_formats_ignore_what_they_cannot_take(tmp_path):
    logger = make_logger(tmp_path, ["log", "csv", "json"], rank=0)
    logger.log_config({"lr": 1})
    logger.log_graph(object())
    logger.log_image("view", np.zeros((2, 2, 1), np.uint8))
    with pytest.raises(UsageError, match="not float64"):
        logger.log_image("view", np.zeros((2, 2)))
    logger.close()
    assert [path.stat().st_size for path in tmp_path.iterdir()] == [0, 0, 0]
