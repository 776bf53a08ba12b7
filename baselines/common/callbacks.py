"""Your own code at set points of a run."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from baselines.common._imports import import_reference
from baselines.common.errors import UsageError, UsageTypeError, suggestion

__all__ = ["Callback"]

_HOOKS = ("on_start", "on_step", "on_episode", "on_update", "on_end")


class Callback:
    """Override any of these. Each runs on every rank, and `run` is the `Training`.

    Returning True from one on any rank stops the run on all ranks, once the present update is done.
    To go on after a resume, add `state()`, which gives arrays and plain values, and `restore(state)`.
    """

    def on_start(self, run: Any) -> bool | None:
        """Before the first update, also of a resumed run."""

    def on_step(self, run: Any, transition: Any) -> bool | None:
        """After each step of this rank's environments, with its `rewards`, `dones` and `infos`."""

    def on_episode(self, run: Any, episode: Any) -> bool | None:
        """For each episode of this rank, with its `score`, `length` and `extras`, after the update it ended in."""

    def on_update(self, run: Any) -> bool | None:
        """After each update. `run.statistics` is its row so far, and `run.record` adds to it."""

    def on_end(self, run: Any) -> None:
        """After the last checkpoint of a run that spent its budget or was stopped by a callback."""


class CallbackList:
    """Calls only the hooks that callbacks define, in the order given, and remembers a request to stop."""

    def __init__(self, callbacks: Sequence[Any]) -> None:
        self.stop_requested = False
        self._hooks: dict[str, list[Callable[..., object]]] = {name: [] for name in _HOOKS}
        self._stateful: dict[str, Any] = {}
        for callback in map(_made, callbacks):
            for name, hook in _hooks_of(callback).items():
                self._hooks[name].append(hook)
            if all(callable(getattr(callback, name, None)) for name in ("state", "restore")):
                name = type(callback).__name__
                self._stateful[f"{name}/{sum(key.startswith(f'{name}/') for key in self._stateful)}"] = callback

    def state(self) -> dict[str, Any]:
        """That of each callback that has one, by the name of its class."""
        return {name: copy.deepcopy(callback.state()) for name, callback in self._stateful.items()}

    def restore(self, state: dict[str, Any], may_lack: bool) -> None:
        """Take back what `state` gave. Unless it `may_lack` some, each of those callbacks must be here."""
        for name, own in state.items():
            if name in self._stateful:
                self._stateful[name].restore(own)
            elif not may_lack:
                raise UsageError(
                    f"This run had the callback {name.partition('/')[0]}, whose state would be lost. "
                    "Give it again, or callbacks=[] to go on without it."
                )

    def has(self, name: str) -> bool:
        return bool(self._hooks[name])

    def call(self, name: str, *arguments: Any) -> None:
        for hook in self._hooks[name]:
            if hook(*arguments):
                self.stop_requested = True


def _made(callback: Any) -> Any:
    callback = import_reference(callback, "a callback") if isinstance(callback, str) else callback
    return callback() if isinstance(callback, type) else callback


def _hooks_of(callback: Any) -> dict[str, Callable[..., object]]:
    names = [name for name in dir(callback) if name.startswith("on_") and callable(getattr(callback, name))]
    for name in names:
        if name not in _HOOKS:
            raise UsageError(f"{type(callback).__name__}.{name} would never be called.{suggestion(name, _HOOKS)}")
    if names:
        hooks = {name: getattr(callback, name) for name in names}
        return {
            name: hook for name, hook in hooks.items() if getattr(hook, "__func__", None) is not vars(Callback)[name]
        }
    if not callable(callback):
        raise UsageTypeError(
            f"A callback is a function of the run, or has some of {', '.join(_HOOKS)}; not {callback!r}."
        )
    return {"on_update": callback}
