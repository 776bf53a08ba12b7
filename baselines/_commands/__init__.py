"""What the commands share: errors without tracebacks, and a saved model from the flags that name it."""

import contextlib
import dataclasses
import functools
import os
import select
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from baselines.common._checkpoints import Checkpoint
from baselines.common._files import reporting_damage
from baselines.common._machine import in_notebook, launcher_rank
from baselines.common._records import TO_LOAD, TO_PLAY, SavedRun
from baselines.common._resolution import find_algorithm
from baselines.common._signals import Interrupted, raising_on_signals, report
from baselines.common.environments import resolve_id
from baselines.common.errors import RunError, UsageError, exit_code
from baselines.common.logger import LogWarning
from baselines.common.policy_model import PolicyModel, load
from baselines.common.ranks import Ranks
from baselines.common.settings.config import Sb3Settings
from baselines.common.settings.fields import setting

_STDOUT = 1


@contextlib.contextmanager
def reporting_errors(alone: bool = False) -> Iterator[Ranks]:
    """Join the launcher's ranks, unless `alone`. An explained error becomes one message and an exit code."""
    with raising_on_signals():
        try:
            with _explaining_errors(alone) as ranks:
                yield ranks
        except Interrupted as interruption:
            if in_notebook():
                raise
            if launcher_rank() == 0 and not interruption.reported:
                report(f"Stopped by {interruption}.")
            raise SystemExit(interruption.exit_code) from None


@contextlib.contextmanager
def _explaining_errors(alone: bool) -> Iterator[Ranks]:
    ranks = Ranks()
    try:
        ranks = ranks if alone else Ranks.join()
        with ranks.failing_together():
            yield ranks
    except (UsageError, RunError) as error:
        if in_notebook():  # where an exit would only hide the message
            raise
        messages = ranks.gather(str(error))
        if ranks.rank == 0:
            for message in dict.fromkeys(messages):
                source = "" if messages.count(message) == ranks.size else f"rank {messages.index(message)}: "
                report(f"error: {source}{message}")
        ranks.gather(None)  # a launcher may kill rank 0 as soon as another rank exits
        raise SystemExit(exit_code(error)) from None
    except BrokenPipeError:
        if not _output_has_no_reader():
            raise
        os.dup2(os.open(os.devnull, os.O_WRONLY), _STDOUT)  # or Python complains again when it flushes at exit
        raise SystemExit(1) from None


def _output_has_no_reader() -> bool:
    """True after `| head`, and false when the broken pipe is another, such as an environment's own."""
    poll = select.poll()
    poll.register(_STDOUT, select.POLLERR | select.POLLHUP)
    return bool(poll.poll(0))


@contextlib.contextmanager
def printing_notes() -> Iterator[None]:
    """Show each warning once, as a line without its place in the source."""
    show = functools.cache(lambda text: report(f"note: {text}"))
    with warnings.catch_warnings(action="always", category=LogWarning):
        warnings.showwarning = lambda message, *_: show(str(message))  # type: ignore[assignment]
        yield


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelFlags(Sb3Settings):
    """The flags that name a saved model, and the code of your own that it needs."""

    load_path: str | None = setting(None, "A checkpoint, or a run directory for its latest. It may be positional.")
    alg: str | None = setting(None, "The module of your own algorithm, if the model is of one.")
    network: str | None = setting(None, "Your own network, as module:function, if the model has one.")
    value_network: str | None = setting(None, "Your own value network, as module:function.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlayFlags(ModelFlags):
    """The flags that also say where and how a saved model plays."""

    env: str | None = setting(None, "A Gymnasium id, or module:Id. By default it is the saved one.")
    env_kwargs: dict[str, Any] = setting({}, "Keyword arguments for the environment. They override the saved ones.")
    saved_env_kwargs: bool = setting(True, "False leaves the saved keyword arguments out.")
    wrappers: tuple[str, ...] | None = setting(None, "Wrappers as module:Class, innermost first; [] for none.")
    seed: int = setting(0, "Seeds the environments and the actions.", minimum=0)
    deterministic: bool = setting(False, "Take the most likely actions instead of sampled ones.")


def current_id(env: str) -> str:
    """The id that will really be played, with a notice if `env` is a retired one."""
    resolved = resolve_id(env)
    if resolved.notice:
        report(resolved.notice)
    return resolved.id


def rebuild_model(path: str | Path, checkpoint: Checkpoint, flags: ModelFlags) -> PolicyModel[Any]:
    """Load the model, or say which flags are needed to load it."""
    _require(path, checkpoint, vars(flags), TO_LOAD)
    names = "value_network", "vecnormalize_path", "channels_first"
    others: dict[str, Any] = {name: getattr(flags, name) for name in names if getattr(flags, name)}
    return load(path, network=flags.network, alg=flags.alg, **others)


def rebuild(path: str | Path, checkpoint: Checkpoint, flags: PlayFlags) -> tuple[PolicyModel[Any], str, dict[str, Any]]:
    """The model, its environment's id, and settings for `Evaluator` over its own. It names any missing flags."""
    with reporting_damage(path):
        saved = SavedRun.of(checkpoint, path).env_kwargs if flags.saved_env_kwargs else {}
        # How a run showed itself is no part of its task, and "human" would open a window.
        kept = {name: value for name, value in saved.items() if not (name == "render_mode" and value == "human")}
        env_kwargs = kept | flags.env_kwargs
        if not (flags.env or checkpoint["env"]):
            raise UsageError(f"{path} was trained without an environment. Give --env.")
        if flags.env:
            resolve_id(flags.env)  # its module may register the network too
        _require(path, checkpoint, vars(flags) | {"env_kwargs": flags.saved_env_kwargs and env_kwargs}, TO_PLAY)
        env = current_id(flags.env or checkpoint["env"])  # before the seconds that TensorFlow takes
        model = rebuild_model(path, checkpoint, flags)
    wrappers: dict[str, Any] = {} if flags.wrappers is None else {"wrappers": flags.wrappers}
    return model, env, {"env_kwargs": env_kwargs} | wrappers


def _require(path: str | Path, checkpoint: Checkpoint, flags: dict[str, Any], names: tuple[str, ...]) -> None:
    if flags["alg"]:
        find_algorithm(flags["alg"])  # it may register the network too
    with reporting_damage(path):
        saved = SavedRun.of(checkpoint, path)
        saved.require(saved.gaps(flags, names))
