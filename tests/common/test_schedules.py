import pytest

from baselines.common.errors import UsageError
from baselines.common.schedules import ConstantSchedule, LinearSchedule, PiecewiseSchedule


def test_worked_values():
    assert ConstantSchedule(3).value(99) == 3
    assert [LinearSchedule(8, 0.5, 2.5).value(step) for step in (0, 2, 8, 80)] == [2.5, 2, 0.5, 0.5]
    assert LinearSchedule(0, 0.1).value(0) == 0.1
    pieces = PiecewiseSchedule([(2, 10), (4, 20), (8, 0)], outside_value=-1)
    assert [pieces.value(step) for step in (1, 2, 3, 4, 7, 8)] == [-1, 10, 15, 20, 5, -1]
    assert PiecewiseSchedule([(0, 1), (4, 9)], lambda first, last, share: first).value(3) == 1


def test_bad_schedules_are_refused():
    with pytest.raises(UsageError, match="out of order"):
        PiecewiseSchedule([(4, 0), (2, 1)])
    with pytest.raises(UsageError, match="outside_value"):
        PiecewiseSchedule([(0, 0), (2, 1)]).value(2)
