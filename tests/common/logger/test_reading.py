"""Other libraries' logs, and logs that were saved again."""

import csv
import functools
import io
import json
import shutil
import time
import timeit
import zipfile

import pandas
import pytest

from baselines import bench
from baselines.common._runs import Run
from baselines.common.errors import UsageError
from baselines.common.logger._tables import python_strings
from baselines.logger import read_csv, read_json
from tests.support.logs import LOGS

pytestmark = pytest.mark.filterwarnings("error")


def through_a_spreadsheet(text, delimiter=",", decimal=".", **options):
    """Cut every line into cells, a monitor's comment too, and write a rectangle."""
    rows = list(csv.reader(io.StringIO(text)))
    width = max(map(len, rows))
    rows = [[cell if cell.startswith("#") else cell.replace(".", decimal) for cell in row] for row in rows]
    output = io.StringIO()
    csv.writer(output, delimiter=delimiter, **options).writerows((row + [""] * width)[:width] for row in rows)
    return output.getvalue()


SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "doubled carriage returns": lambda text: text.replace("\n", "\r\r\n").encode(),
    "blank rows": lambda text: ("\n" + text.replace("\n", "\n\n,,\n")).encode(),
    "excel": lambda text: through_a_spreadsheet(text).encode("utf-8-sig"),
    "german excel": lambda text: through_a_spreadsheet(text, ";", ",").encode("cp1252"),
    "quoted decimal commas": lambda text: through_a_spreadsheet(text, ",", ",").encode(),
    "all quoted": lambda text: through_a_spreadsheet(text, quoting=csv.QUOTE_ALL).encode(),
    "unicode text": lambda text: through_a_spreadsheet(text, "\t").encode("utf-16"),
    "delimiter hint": lambda text: ("sep=;\r\n" + through_a_spreadsheet(text, ";")).encode(),
    "half a row": lambda text: (text + "12.5,1").encode(),
}


@pytest.mark.parametrize("run", ["ppo2_cartpole", "sb3_cartpole"])
@python_strings()
def test_progress_is_what_json_reads(run):
    expected = pandas.DataFrame(map(json.loads, (LOGS / run / "progress.json").read_text().splitlines()))
    pandas.testing.assert_frame_equal(read_json(LOGS / run / "progress.json"), expected)
    pandas.testing.assert_frame_equal(read_csv(LOGS / run / "progress.csv"), expected, check_like=True, rtol=1e-6)


@pytest.mark.parametrize("run", ["ppo2_cartpole", "sb3_cartpole"])
def test_monitors_are_merged_by_the_clock(run):
    episodes = []
    for path in (LOGS / run).glob("*monitor.csv"):
        comment, _, *rows = path.read_text().splitlines()
        start = json.loads(comment[1:])["t_start"]
        episodes += [(start + float(t), float(r)) for r, _, t in csv.reader(rows)]
    results = bench.load_results(LOGS / run)
    assert results["r"].tolist() == [score for _, score in sorted(episodes)]
    assert {header["env_id"] for header in results.headers} == {"CartPole-v1"}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_a_log_saved_again_gives_the_same_table(tmp_path, saved):
    original = LOGS / "ppo2_cartpole"
    copy = shutil.copytree(original, tmp_path / "run")
    for name in ("progress.csv", "0.1.monitor.csv"):
        (copy / name).write_bytes(saved((original / name).read_text()))
    pandas.testing.assert_frame_equal(read_csv(copy / "progress.csv"), read_csv(original / "progress.csv"))
    pandas.testing.assert_frame_equal(bench.load_results(copy), bench.load_results(original), check_exact=True)
    assert bench.load_results(copy).headers == bench.load_results(original).headers


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("steps;r\n1.024;0,5\n", "may separate thousands"),
        ("My run\nsteps;r\n1;2\n", "title above the header"),
        ("My run,\nsteps,r\n1,2\n", "title above the header"),
    ],
)
def test_an_ambiguous_log_is_refused(tmp_path, text, cause):
    (tmp_path / "progress.csv").write_bytes(text.encode())
    with pytest.raises(UsageError, match=cause):
        read_csv(tmp_path / "progress.csv")


def test_a_workbook_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "progress.csv", "w", zipfile.ZIP_DEFLATED) as workbook:
        workbook.write(LOGS / "ppo2_cartpole" / "progress.csv", "xl/worksheets/sheet1.xml")
    with pytest.raises(UsageError, match="workbook"):
        read_csv(tmp_path / "progress.csv")


def test_an_encoding_is_never_guessed(tmp_path):
    (tmp_path / "progress.csv").write_bytes("Größe,a\n1,2\n".encode("cp1252"))
    with pytest.raises(UsageError, match="UTF-8"):
        read_csv(tmp_path / "progress.csv")


@pytest.mark.parametrize(("encoding", "name"), [("utf-8", "σ²"), ("utf-8", "±→"), ("utf-16", "奖励")])
def test_names_beyond_ascii_survive_each_encoding(tmp_path, encoding, name):
    (tmp_path / "progress.csv").write_bytes(f"{name},a\n1,2\n".encode(encoding))
    assert read_csv(tmp_path / "progress.csv").to_dict("list") == {name: [1], "a": [2]}


def test_a_long_log_takes_at_most_three_times_as_long_as_pandas(tmp_path):
    header, *rows = (LOGS / "ppo2_cartpole" / "progress.csv").read_text().splitlines(keepends=True)
    (path := tmp_path / "progress.csv").write_text(header + "".join(rows) * 4000)
    ours, theirs = (
        min(timeit.repeat(functools.partial(read, path), timer=time.process_time, number=1, repeat=3))
        for read in (read_csv, pandas.read_csv)
    )
    assert ours <= 3 * theirs


@pytest.mark.parametrize(("text", "values"), [("a,b\n1,2\n3,40", [2]), ("a,b\r\n1,2\r\n3,40", [2, 40])])
def test_a_last_row_that_may_be_cut_is_pointed_out(tmp_path, text, values):
    (tmp_path / "progress.csv").write_bytes(text.encode())
    with pytest.warns(UserWarning, match="no line ending"):
        assert read_csv(tmp_path / "progress.csv")["b"].tolist() == values


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("a\n1\na\n1\n", "a"),
        ('a,b\r\n512,0.5\r\n"1,024",0.5\r\n', "1,024"),
        ('a,b\r\n"1,024",5\r\n', "1,024"),
        ("a,b\n0.5,1\n#NAME?,2\n", "#NAME"),
    ],
)
def test_text_among_numbers_is_pointed_out_and_cannot_be_plotted(tmp_path, text, cell):
    (tmp_path / "progress.csv").write_bytes(text.encode())
    run = Run(tmp_path)
    with pytest.warns(UserWarning, match=f"Row . .* '{cell}.* in the column"):
        assert run.progress["a"].dtype.kind == "O"
    with pytest.raises(UsageError, match=f"not all numbers.*'{cell}"):
        run.column("a")


def test_an_episode_without_a_length_is_refused(tmp_path):
    (tmp_path / "monitor.csv").write_text("r,l,t\n1,2,3\n4,,6\n")
    with pytest.raises(bench.LoadMonitorResultsError, match=r"Row 2 .* for l"):
        bench.load_results(tmp_path)


def test_the_oldest_monitors_are_json(tmp_path):
    (tmp_path / "0.monitor.json").write_text('\ufeff{"t_start": 3}\r\n{"r": 1.5, "l": 2, "t": 4}\r\n{"r": 2')
    assert bench.load_results(tmp_path).to_dict("list") == {"index": [0], "r": [1.5], "l": [2], "t": [4]}


def test_a_short_row_is_pointed_out_and_a_missing_header_is_refused(tmp_path):
    (tmp_path / "progress.csv").write_text("a,b\n1\n2,3\n")
    with pytest.warns(UserWarning, match="Row 1 .* fewer values"):
        assert read_csv(tmp_path / "progress.csv").fillna(0).to_dict("list") == {"a": [1, 2], "b": [0, 3]}
    (tmp_path / "progress.csv").write_text("1,0.5\n2,0.7\n")
    with pytest.raises(ValueError, match="Put the header back"):
        read_csv(tmp_path / "progress.csv")
