"""A model and its environment, from a checkpoint and from flags. Only what the flags name is imported."""

import dataclasses
import sys
from pathlib import Path
from typing import Any, NamedTuple

from baselines.common._checkpoints.archive import Checkpoint
from baselines.common._resolution.algorithms import find_algorithm
from baselines.common._resolution.saved import TO_LOAD, TO_PLAY, SavedRun
from baselines.common._system.archives import blaming_file
from baselines.common.environments import resolve_id
from baselines.common.policy_model import PolicyModel, load
from baselines.common.settings.fields import Settings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelFlags(Settings):
    """The flags that name a saved model, and the code of your own that it needs."""

    load_path: str | None = setting(None, "A checkpoint, or a run directory for its latest. It needs no flag name.")
    alg: str | None = setting(None, "The module of your own algorithm, if the model is of one.")
    network: str | None = setting(None, "Your own network, as module:function, if the model has one.")
    value_network: str | None = setting(None, "Your own value network, likewise.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class PlayFlags(ModelFlags):
    """The flags that also say where and how a saved model plays."""

    env: str | None = setting(None, "A Gymnasium id, or module:Id. None: the saved one.")
    env_kwargs: dict[str, Any] = setting({}, "Keyword arguments for the environment, laid over the saved ones.")
    saved_env_kwargs: bool = setting(True, "False leaves the saved keyword arguments out.")
    wrappers: tuple[str, ...] | None = setting(None, "Wrappers as module:Class, innermost first; [] for none.")
    seed: int = setting(0, "Seeds the environments and the actions.", minimum=0)
    deterministic: bool = setting(False, "Take the most likely actions instead of sampled ones.")


class Rebuilt(NamedTuple):
    """A loaded model, with the environment that it is to play in."""

    model: PolicyModel[Any]
    env: str
    environment_settings: dict[str, Any]  # for `Evaluator`, over the model's own


def current_id(env: str) -> str:
    """The id that will really be played, with a notice if `env` is a retired one."""
    resolved = resolve_id(env)
    if resolved.notice:
        print(resolved.notice, file=sys.stderr, flush=True)
    return resolved.id


def rebuild_model(path: str | Path, checkpoint: Checkpoint, flags: ModelFlags) -> PolicyModel[Any]:
    """Load the model, or say which flags are needed to load it."""
    _require(path, checkpoint, vars(flags), TO_LOAD)
    others: dict[str, Any] = {"value_network": flags.value_network} if flags.value_network else {}
    return load(path, network=flags.network, alg=flags.alg, **others)


def rebuild(path: str | Path, checkpoint: Checkpoint, flags: PlayFlags) -> Rebuilt:
    """Load the model and work out its environment, or say which flags are needed for that."""
    with blaming_file(path):
        saved = checkpoint["settings"]["env_kwargs"] if flags.saved_env_kwargs else {}
        # How a run showed itself is no part of its task, and "human" would open a window.
        kept = {name: value for name, value in saved.items() if (name, value) != ("render_mode", "human")}
        env_kwargs = kept | flags.env_kwargs
        if flags.env:
            resolve_id(flags.env)  # its module may register the network too
        _require(path, checkpoint, vars(flags) | {"env_kwargs": flags.saved_env_kwargs and env_kwargs}, TO_PLAY)
        env = current_id(flags.env or checkpoint["env"])  # before the seconds that TensorFlow takes
        model = rebuild_model(path, checkpoint, flags)
    wrappers: dict[str, Any] = {} if flags.wrappers is None else {"wrappers": flags.wrappers}
    return Rebuilt(model, env, {"env_kwargs": env_kwargs} | wrappers)


def _require(path: str | Path, checkpoint: Checkpoint, flags: dict[str, Any], names: tuple[str, ...]) -> None:
    if flags["alg"]:
        find_algorithm(flags["alg"])  # it may register the network too
    with blaming_file(path):
        saved = SavedRun.of(checkpoint, path)
        saved.require(saved.gaps(flags, names))
