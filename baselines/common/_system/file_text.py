"""JSON from files. Its text is marked, so that nothing is ever imported on a file's word."""

import json
from collections.abc import Callable
from typing import Any

MAX_DEPTH = 100


class FileText(str):
    """Text that a file gave. The pieces that are cut from it are marked too."""

    __slots__ = ()

    def __str__(self) -> str:
        return self


def _keeping_the_mark(method: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: object) -> Any:
        result = method(*arguments)
        return FileText(result) if isinstance(result, str) else type(result)(map(FileText, result))

    return call


for _name in "__getitem__ __add__ partition rpartition removeprefix removesuffix replace strip".split():  # noqa: SIM905
    setattr(FileText, _name, _keeping_the_mark(getattr(str, _name)))


def parse_json(text: str | bytes, kind: type[str] = FileText) -> Any:
    """Raises ValueError for all that is wrong, also for nesting that later code could not walk."""

    def marked(value: object, depth: int) -> object:
        if depth > MAX_DEPTH:
            raise RecursionError
        if isinstance(value, dict):
            return {key: marked(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [marked(item, depth + 1) for item in value]
        return kind(value) if isinstance(value, str) else value

    try:
        return marked(json.loads(text), 0)
    except RecursionError:
        raise ValueError(f"it is nested more than {MAX_DEPTH} deep") from None
