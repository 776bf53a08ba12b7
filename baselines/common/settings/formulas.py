"""Values and schedules written as text, evaluated without `eval`."""

import ast
import math
import operator
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from baselines.common.errors import UsageError

__all__ = ["Schedule", "linear", "scheduled"]

# A number, or a function of the share of the budget that remains, which falls from 1 towards 0.
Schedule: TypeAlias = float | Callable[[float], float]

_OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,  # floating point, so that 9**9**9 overflows at once
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., float]] = {
    **{function.__name__: function for function in (min, max, abs, int, float)},
    **{name: getattr(math, name) for name in ("sqrt", "exp", "log", "cos", "sin")},
}
_CONSTANTS = {"true": True, "false": False, "null": None, "pi": math.pi}
_FAILURES = (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError)


def _parse(text: str) -> ast.expr:
    # Python warns about text that is nearly code, such as "3in".
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text.strip(), mode="eval").body


def _name(node: ast.expr) -> str:
    return ast.unparse(node).removeprefix("math.").removeprefix("np.")


def _evaluate(node: ast.expr, names: Mapping[str, object]) -> Any:
    def number(operand: ast.expr) -> float:
        value = _evaluate(operand, names)
        if not isinstance(value, int | float):
            raise TypeError(f"{ast.unparse(operand)} is not a number")
        return value

    match node:
        case ast.Constant(value):
            return value
        case ast.Name() | ast.Attribute() if _name(node) in names:
            return names[_name(node)]
        case ast.List(items) | ast.Tuple(items):
            return (list if isinstance(node, ast.List) else tuple)(_evaluate(item, names) for item in items)
        case ast.Dict(keys, values) if None not in keys:
            return {_evaluate(key, names): _evaluate(value, names) for key, value in zip(keys, values, strict=True)}  # type: ignore[arg-type]
        case ast.UnaryOp(kind, operand) if type(kind) in _OPERATORS:
            return _OPERATORS[type(kind)](number(operand))
        case ast.BinOp(left, kind, right) | ast.Compare(left, [kind], [right]) if type(kind) in _OPERATORS:  # type: ignore[misc]
            return _OPERATORS[type(kind)](number(left), number(right))
        case ast.IfExp(condition, if_true, if_false):
            return _evaluate(if_true if number(condition) else if_false, names)
        case ast.Call(function, arguments, []) if _name(function) in _FUNCTIONS:
            return _FUNCTIONS[_name(function)](*map(number, arguments))
    raise ValueError(f"{ast.unparse(node)} is not plain arithmetic")


def parse_value(text: str) -> object:
    """A literal or arithmetic on numbers. Anything else stays text."""
    try:
        return _evaluate(_parse(text), _CONSTANTS)
    except _FAILURES:
        return text


class Formula:
    """A schedule such as "lambda f: 3e-4 * f". Unlike a Python function, it can be saved with a run."""

    def __init__(self, source: str) -> None:
        self.source = source.strip()
        try:
            function = _parse(self.source)
        except _FAILURES as error:
            raise self._refusal(error) from None
        if not isinstance(function, ast.Lambda) or len(function.args.args) != 1:
            raise self._refusal("it must take one argument")
        self._argument, self._body = function.args.args[0].arg, function.body

    def __call__(self, remaining: float) -> float:
        try:
            value = float(_evaluate(self._body, _CONSTANTS | {self._argument: remaining}))
        except _FAILURES as error:
            raise self._refusal(error) from None
        if not math.isfinite(value):
            raise self._refusal(f"it gives {value} at {self._argument}={remaining}")
        return value

    def __repr__(self) -> str:
        return self.source

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Formula) and other.source == self.source

    def __hash__(self) -> int:
        return hash(self.source)

    def _refusal(self, cause: object) -> UsageError:
        return UsageError(f'Cannot use the schedule "{self.source}": {cause}. Write it like "lambda f: 3e-4 * f".')


def linear(start: float) -> Formula:
    """A schedule that falls from `start` to zero over the budget."""
    return Formula(f"lambda f: {start} * f")


def scheduled(schedule: Schedule, remaining: float) -> float:
    """A schedule's value at this share of the budget left."""
    return float(schedule(remaining)) if callable(schedule) else schedule


ANNEALING = ("constant", "linear")


def annealing(name: str, remaining: float) -> float:
    """The factor that a schedule given by one of the names in ANNEALING puts on a rate."""
    return remaining if name == "linear" else 1.0
