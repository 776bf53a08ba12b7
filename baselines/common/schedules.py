"""Values that change with the step count, for scripts with a loop of their own."""

import itertools
from collections.abc import Callable, Sequence

from baselines.common.errors import UsageError


class Schedule:
    """A value for each step. Subclasses define `value`."""

    def value(self, t: float) -> float:
        """The value at step `t`."""
        raise NotImplementedError


class ConstantSchedule(Schedule):
    """Has the same value at every step."""

    def __init__(self, value: float) -> None:
        self._value = value

    def value(self, t: float) -> float:
        return self._value


def linear_interpolation(l: float, r: float, alpha: float) -> float:  # noqa: E741
    """The point that lies the share `alpha` of the way from `l` to `r`."""
    return l + alpha * (r - l)


class LinearSchedule(Schedule):
    """Goes from `initial_p` to `final_p` in `schedule_timesteps` steps, and stays there."""

    def __init__(self, schedule_timesteps: float, final_p: float, initial_p: float = 1.0) -> None:
        if schedule_timesteps < 0:
            raise UsageError(f"schedule_timesteps must be at least 0, not {schedule_timesteps}.")
        self.schedule_timesteps, self.final_p, self.initial_p = schedule_timesteps, final_p, initial_p

    def value(self, t: float) -> float:
        if t >= self.schedule_timesteps:
            return self.final_p
        return linear_interpolation(self.initial_p, self.final_p, t / self.schedule_timesteps)


class PiecewiseSchedule(Schedule):
    """Interpolates between (step, value) pairs. Outside [first, last) it is `outside_value`."""

    def __init__(
        self,
        endpoints: Sequence[tuple[float, float]],
        interpolation: Callable[[float, float, float], float] = linear_interpolation,
        outside_value: float | None = None,
    ) -> None:
        self._pieces = list(itertools.pairwise(endpoints))
        if any(start > end for (start, _), (end, _) in self._pieces):
            raise UsageError(f"The endpoints {endpoints} are out of order. Sort them by step.")
        self._interpolation, self._outside_value = interpolation, outside_value

    def value(self, t: float) -> float:
        for (start, first), (end, last) in self._pieces:
            if start <= t < end:
                return self._interpolation(first, last, (t - start) / (end - start))
        if self._outside_value is None:
            raise UsageError(f"Step {t} lies outside the endpoints. Give an outside_value.")
        return self._outside_value
