import pytest

from baselines.common.errors import UsageError
from baselines.common.logger import configured, get_current, make_logger, using


@pytest.fixture(autouse=True)
def default_formats(monkeypatch):
    monkeypatch.delenv("OPENAI_LOG_FORMAT", raising=False)
    monkeypatch.delenv("OPENAI_LOG_FORMAT_MPI", raising=False)


def names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_default_files_of_each_rank(tmp_path):
    for rank in (0, 1):
        make_logger(tmp_path, rank=rank).close()
    assert names(tmp_path) == ["log-rank001.txt", "log.txt", "progress.csv"]
    assert configured() is None


def test_variables_choose_the_formats(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_LOG_FORMAT", "json")
    monkeypatch.setenv("OPENAI_LOG_FORMAT_MPI", "csv, tensorboard,")
    for rank in (0, 12):
        make_logger(tmp_path, rank=rank).close()
    assert names(tmp_path) == ["progress-rank012.csv", "progress.json", "tb-rank012"]


def test_without_a_directory_only_rank_zero_prints(capsys):
    for rank in (0, 1):
        make_logger(None, ["stdout", "csv"], rank=rank).log("rank", rank)
    assert capsys.readouterr().out == "rank 0\n"


@pytest.mark.parametrize(("append", "log", "table"), [(True, "0\n1\n", "a\n0\n1\n"), (False, "1\n", "a\n1\n")])
def test_a_second_run_continues_or_replaces(tmp_path, append, log, table):
    for run in range(2):
        logger = make_logger(tmp_path, ["log", "csv"], rank=0, append=append)
        logger.log(run)
        logger.output_formats[1].writekvs({"a": run})
        logger.close()
    assert (tmp_path / "log.txt").read_text() == log
    assert (tmp_path / "progress.csv").read_text() == table


def test_an_unknown_format_is_refused_before_any_file_is_made(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_LOG_FORMAT", "csv,tensorbord")
    with pytest.raises(UsageError, match=r"'tensorbord' in OPENAI_LOG_FORMAT\. Did you mean tensorboard"):
        make_logger(tmp_path / "run", rank=0)
    assert names(tmp_path) == []


def test_a_file_in_place_of_the_directory_is_refused(tmp_path):
    (tmp_path / "run").touch()
    with pytest.raises(FileExistsError):
        make_logger(tmp_path / "run", rank=0)


def test_using_restores_after_an_error_and_closes_nothing(tmp_path):
    logger, previous = make_logger(tmp_path, ["log"], rank=0), get_current()
    with pytest.raises(KeyError), using(logger):
        assert configured() is logger
        raise KeyError
    assert get_current() is previous
    logger.log("still open")
    logger.close()
    assert (tmp_path / "log.txt").read_text() == "still open\n"
