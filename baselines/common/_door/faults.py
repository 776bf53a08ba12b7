"""The error for what an environment should not have given, which learns its place on its way up."""

import re
import reprlib
import traceback

from baselines.common.errors import UsageError

STEP_MEND = (
    "Return (observation, reward, terminated, truncated, info): a member of observation_space, a number, "
    "two booleans and a dict."
)
RESET_MEND = (
    "Write reset(self, *, seed=None, options=None), and return (observation, info). "
    "A class that keeps gym's old API must not inherit from gymnasium.Env."
)

_CARRIERS = re.compile(r"(baselines\.common|gymnasium(?!\.envs)|numpy|functools)(\.|$)")
_CALLS = {"step": "step", "_step": "step", "step_wait": "step", "reset": "reset", "_reset": "reset"}
# These work on actions, or raise again what happened in another process.
_BLAMELESS = {"action", "actions", "iterate", "_raise_if_errors"}


class EnvironmentOutputError(UsageError):
    """An environment gave what no run can use. A VecEnv fills in its `index`, and a Stepper the `step`."""

    step: int | None = None

    def __init__(self, subject: str, problem: str, mend: str, index: int | None = None) -> None:
        super().__init__(subject, problem, mend)
        self.index = index

    def __str__(self) -> str:
        subject, problem, mend = self.args
        source = "an environment" if self.index is None else f"environment {self.index}"
        return f"{subject} {source} {problem}{'' if self.step is None else f' at its step {self.step}'}. {mend}"


def shown(value: object) -> str:
    """A value, short enough for a message."""
    return " ".join(reprlib.repr(value.tolist() if hasattr(value, "tolist") else value).split())


def miscounted(count: int, index: int | None = None) -> EnvironmentOutputError:
    """The error for a step that does not have five values."""
    hint = " Where gym had done, terminated is the task's own end, and truncated is a time limit." * (count == 4)
    return EnvironmentOutputError("step() of", f"returned {count} values in place of 5", STEP_MEND + hint, index)


def blame(error: Exception, index: int | None = None) -> None:
    """Give an error its environment. If a wrapper broke on what it was handed, raise one that says so.

    Gymnasium's wrappers lie beneath ours, and meet a malformed result first. An environment's own errors pass.
    """
    if isinstance(error, EnvironmentOutputError) and index is not None:
        error.index = index
    if isinstance(error, UsageError) or not isinstance(
        error, ValueError | TypeError | AttributeError | LookupError | AssertionError
    ):
        return
    functions: list[str] = []  # those that ran beneath the last of the user's own code
    for frame, _ in traceback.walk_tb(error.__traceback__):
        functions = [*functions, frame.f_code.co_name] if _CARRIERS.match(frame.f_globals.get("__name__", "")) else []
    calls = [_CALLS[name] for name in functions if name in _CALLS]
    if calls and (count := re.search(r"unpack \(expected 5, got (\d)", str(error))):
        raise miscounted(int(count[1]), index) from error
    if calls and _BLAMELESS.isdisjoint(functions):
        cause = f"{type(error).__name__}: {str(error).rstrip('.')}"
        mend = STEP_MEND if calls[-1] == "step" else RESET_MEND
        raise EnvironmentOutputError(f"{calls[-1]}() of", "broke Gymnasium's API", f"{cause}. {mend}", index) from error
