import io
import json
import math

import numpy as np
import pytest

from baselines.common.errors import UsageError
from baselines.common.logger import HumanOutputFormat, make_logger, read_csv, read_json, read_tb

pytestmark = pytest.mark.filterwarnings("ignore:The last row")


def write(directory, name, *rows, append=False):
    logger = make_logger(directory, [name], rank=0, append=append)
    for row in rows:
        logger.logkvs(row)
        logger.dumpkvs()
    logger.close()


def table(row):
    stream = io.StringIO()
    HumanOutputFormat(stream).writekvs(row)
    return stream.getvalue().splitlines()


def test_table_layout():
    assert table({"b": 12345, "C": "two\nlines", "a": np.float32(0.5), "d": np.arange(2)}) == [
        "-----------------",
        "| a | 0.5       |",
        "| b | 12345     |",
        "| C | two lines |",
        "| d | [0 1]     |",
        "-----------------",
    ]


def test_long_keys_are_cut_unless_they_would_look_alike():
    lines = table({"x" * 30 + "a": 1, "x" * 30 + "b": 2, "y" * 31: 3})
    assert [line.split()[1::2] for line in lines[1:-1]] == [
        ["x" * 30 + "a", "1"],
        ["x" * 30 + "b", "2"],
        ["y" * 27 + "...", "3"],
    ]


def test_csv_pads_earlier_rows_for_a_late_key(tmp_path):
    write(tmp_path, "csv", {"c": np.float32(0.1), "b": 1}, {}, {"a": 2, "b": None}, {"b": 3})
    assert (tmp_path / "progress.csv").read_bytes() == b"b,c,a\n1,0.1,\n,,2\n3,,\n"
    assert [path.name for path in tmp_path.iterdir()] == ["progress.csv"]


@pytest.mark.parametrize("text", ["a,b", "a\nb", "a\rb", 'say "a"', "#1", "γ", pytest.param("x" * 200_000, id="long")])
def test_csv_keeps_awkward_text_through_a_rewrite(tmp_path, text):
    write(tmp_path, "csv", {"a": 1, text: text}, {"late": 2})
    frame = read_csv(tmp_path / "progress.csv")
    assert frame.shape == (2, 3)
    assert frame[text][0] == text


def test_only_a_late_key_replaces_the_csv(tmp_path):
    (output,) = make_logger(tmp_path, ["csv"], rank=0).output_formats
    output.writekvs({"a": 1})
    with (tmp_path / "progress.csv").open() as reader:
        output.writekvs({"a": 2})
        output.writekvs({"b": 3})
        assert reader.read() == "a\n1\n2\n"


@pytest.mark.parametrize(("name", "read"), [("csv", read_csv), ("json", read_json)])
def test_a_last_row_cut_anywhere_is_dropped(tmp_path, name, read):
    path = tmp_path / f"progress.{name}"
    first = {"a": 1, "b": "x", "c": 10}
    write(tmp_path, name, first)
    start = path.stat().st_size
    write(tmp_path, name, {"a": 2, "b": 'γ,\n"y"', "c": 20}, append=True)
    content = path.read_bytes()
    for end in range(start, len(content) - 1):
        path.write_bytes(content[:end])
        assert read(path).to_dict("records") == [first]
        write(tmp_path, name, {"a": 3, "b": "z", "c": 30}, append=True)
        assert read(path).to_dict("list") == {"a": [1, 3], "b": ["x", "z"], "c": [10, 30]}


@pytest.mark.parametrize("content", [b"", b"a,"])
def test_csv_without_a_whole_header_starts_afresh(tmp_path, content):
    (tmp_path / "progress.csv").write_bytes(content)
    assert read_csv(tmp_path / "progress.csv").empty
    write(tmp_path, "csv", {"a": 1}, append=True)
    assert (tmp_path / "progress.csv").read_text() == "a\n1\n"


@pytest.mark.parametrize(
    "saved", [b"\xef\xbb\xbfa,b\r\n1,0.5\r\n\r\n", b'"a","b"\r\n"1","0.5"', b"a;b\r\n1;0,5\r\n", b"a,b\r1,0.5"]
)
def test_csv_saved_by_a_spreadsheet_during_the_run(tmp_path, saved):
    path = tmp_path / "progress.csv"
    (output,) = make_logger(tmp_path, ["csv"], rank=0).output_formats
    output.writekvs({"a": 1, "b": 0.5})
    path.write_bytes(saved)
    assert read_csv(path).to_dict("list") == {"a": [1], "b": [0.5]}
    output.writekvs({"a": 2, "b": 1.5})
    assert path.read_bytes() == b"a,b\n1,0.5\n2,1.5\n"


def test_a_ragged_csv_is_refused_and_left_alone(tmp_path):
    (tmp_path / "progress.csv").write_text("a\n1,2\n")
    with pytest.raises(UsageError, match=r"Row 1 .* 2 values for 1 columns"):
        write(tmp_path, "csv", append=True)
    assert (tmp_path / "progress.csv").read_text() == "a\n1,2\n"


def test_json_takes_arrays_and_objects(tmp_path):
    write(tmp_path, "json", {"a": np.float32(0.5), "b": np.arange(2), "c": range(2), "d": math.inf})
    row = json.loads((tmp_path / "progress.json").read_text())
    assert row == {"a": 0.5, "b": [0, 1], "c": "range(0, 2)", "d": math.inf}


def test_tensorboard_steps_follow_env_steps_or_the_dump_number(tmp_path):
    from tensorboard.compat.proto.event_pb2 import Event

    write(tmp_path, "tensorboard", {"a": 1, "note": "text"}, {"a": 2})
    write(tmp_path, "tensorboard", {"a": 3}, {"a": 4, "env_steps": 4096}, append=True)
    steps = []
    for path in sorted((tmp_path / "tb").iterdir()):
        content = path.read_bytes()
        while content:  # length, its checksum, the event, its checksum
            end = 12 + int.from_bytes(content[:8], "little")
            steps.append(Event.FromString(content[12:end]).step)
            content = content[end + 4 :]
    assert steps == [0, 0, 1, 2, 0, 3, 4096]
    assert read_tb(tmp_path / "tb").fillna(0).to_dict("list") == {"a": [1, 2, 3, 4], "env_steps": [0, 0, 0, 4096]}


def test_tensorboard_drops_a_half_written_record(tmp_path):
    write(tmp_path, "tensorboard", {"a": 1}, {"a": 2})
    (path,) = (tmp_path / "tb").iterdir()
    content = path.read_bytes()
    for lost in range(1, 38):
        path.write_bytes(content[:-lost])
        assert read_tb(path).to_dict("list") == {"a": [1]}
