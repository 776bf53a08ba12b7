"""Keeping keys and passwords out of all that a run records or prints."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

MASK = "***"

_SECRET_NAME = re.compile(
    r"(pass(word|wd|phrase)|secret|token|credential"
    r"|(api|access|account|app|auth|client|licen[cs]e|master|private|signing|subscription)_?key"
    r"|(^|_)(auth|authorization|cookie|pass|pwd|sig|signature))"
    r"s?(_?(id|key|str|string|value|prod|production|live|staging|test|dev|old|new|\d+))*$"
)
_SHORTEST_KEY = 16  # a shorter text under a name such as goal_key is the key of a dict
_WORDS = re.compile(r"[a-z]{1,14}\d?([_./-][a-z]{0,14}\d?)+")  # and so is one such as sparse_goal_reward
_IN_A_URL = re.compile(r"(:/{1,2}[^/\s:@]*:)(?!\d+/)\S+(?=@[^@\s]*(\s|$))|(://)[^/\s:@]{16,}(?=@)")
_BEFORE_A_HOST = re.compile(r"(?<![^\s=\"'])([\w.-]+:)[^/\s]+(?=@[\w.(-])")
_AFTER_A_NAME = re.compile(
    r"""(?<![\w-])(--[\w-]+(?= [^-])|[\w-]+(?! ))(=|["']?\s*:\s+|["']\s*:| )"""
    r"""(?=("[^"]*"|'[^']*'|[\[({][^\])}]*.|(?:Basic |Bearer |Token )?[^\s&;,)}]+))"""
)
_AFTER_A_SCHEME = re.compile(r"\b(Bearer )[\w.~+/=-]{8,}")


def is_secret(name: object, value: object) -> bool:
    """Whether the name of a setting, or of an entry in one, says that its value is a secret."""
    name = str(name).lower().replace("-", "_").rpartition(".")[2]
    if isinstance(value, bool) or value is None:
        return False
    if isinstance(value, int | float):
        return "password" in name
    is_random = isinstance(value, str) and len(value) >= _SHORTEST_KEY and not _WORDS.fullmatch(value)
    return (is_random and name.endswith("key")) or bool(_SECRET_NAME.search(name))


def named_items(items: Sequence[Any]) -> Iterator[tuple[object, Any]]:
    """Each item with the name that stands before it: a flag among arguments, or the first of a header's pair."""
    for index, item in enumerate(items):
        name = items[index - 1] if index and isinstance(items[index - 1], str) else ""
        is_flag = isinstance(item, str) and item.startswith("--")
        yield name if (len(items) == 2 or name.startswith("--")) and "=" not in name and not is_flag else "", item


def masked(value: Any, name: object = "") -> Any:
    """A text, or dicts and lists of any values, with *** in place of each secret."""
    if is_secret(name, value):
        return MASK
    if isinstance(value, Mapping):
        return {key: masked(item, key) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [masked(item, name) for name, item in named_items(value)]
    return _masked_text(value) if isinstance(value, str) else value


def masked_command(words: Sequence[str], settings: Mapping[str, Any] | None = None) -> list[str]:
    """A command's words without secrets. Those in `settings` are found however the command spelt them."""
    result = []
    for name, word in named_items(words):
        flag, has_value, value = word.partition("=")
        if word.startswith("--") and has_value and is_secret(flag, value):
            word = f"{flag}={MASK}"
        elif is_secret(name, word):
            word = MASK
        for secret in _secrets_in(settings or {}):
            word = word.replace(secret, MASK)
        result.append(_masked_text(word))
    return result


def _secrets_in(value: object, is_inside: bool = False) -> Iterator[str]:
    if isinstance(value, Mapping | list | tuple):
        for name, item in value.items() if isinstance(value, Mapping) else named_items(value):
            yield from _secrets_in(item, is_inside or is_secret(name, item))
    elif is_inside and isinstance(value, str) and len(value) >= 8:  # a shorter one may be part of any word
        yield value


def _masked_text(text: str) -> str:
    result = _IN_A_URL.sub(rf"\1\3{MASK}", text)
    for pattern in (_BEFORE_A_HOST, _AFTER_A_SCHEME):
        result = pattern.sub(rf"\1{MASK}", result)
    for match in reversed([*_AFTER_A_NAME.finditer(result)]):
        if is_secret(match[1], match[3]):
            result = result[: match.end()] + MASK + result[match.end(3) :]
    return text if result == text else result  # the very same object, since a file's text is marked by its type
