import pytest

from baselines.common.errors import UsageError
from baselines.common.settings.formulas import Formula, parse_value


@pytest.mark.parametrize(
    ("text", "value"),
    [("2**11", 2048), ("int(1e6)", 1_000_000), ("1_000", 1000), ("[(8, 4, 2)]", [(8, 4, 2)]), ("'007'", "007")],
)
def test_literals_and_arithmetic_are_evaluated(text, value):
    assert parse_value(text) == value


@pytest.mark.parametrize("text", ["relu", "", "9**9**9", "1/0", "'a' * 9", "{**{}}", "{[]: 1}", "3in", "len([1])"])
def test_anything_else_stays_text_without_a_warning(text, recwarn):
    assert parse_value(text) == text
    assert not recwarn


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("lambda f: 3e-4 * f", 1.5e-4),
        ("lambda left: max(left, 0.75)", 0.75),
        ("lambda f: 1 if f > 0.5 else 2", 2),
        ("lambda f: np.sin(math.pi * f)", 1),
    ],
)
def test_schedules_half_way(source, value):
    assert Formula(source)(0.5) == pytest.approx(value)


@pytest.mark.parametrize("source", ["lambda: 1", "lambda f:", "lambda f: g", "lambda f: 1e999", "lambda f: f.real"])
def test_unusable_schedules_are_refused(source):
    with pytest.raises(UsageError, match="Cannot use the schedule"):
        Formula(source)(0.5)


def test_text_runs_no_code(tmp_path):
    code = f"open({str(tmp_path / 'made')!r}, 'w')"
    assert parse_value(code) == code
    with pytest.raises(UsageError, match="not plain arithmetic"):
        Formula(f"lambda f: {code}")(1.0)
    assert not list(tmp_path.iterdir())
