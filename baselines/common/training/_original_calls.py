"""What the `learn` functions share, as they turn the original's calls into `fit`'s."""

import os
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from baselines.common import logger
from baselines.common.errors import UsageError
from baselines.common.models import NetworkLike, network_options
from baselines.common.settings.config import RunConfig
from baselines.common.settings.fields import field_names, older_spellings
from baselines.common.training._reporting import Columns
from baselines.common.training._run import RunState

LocalsCallback = Callable[[dict[str, Any], dict[str, Any]], object]


def fit_settings(
    config_class: type[RunConfig], network: NetworkLike, arguments: Mapping[str, Any], *callbacks: object
) -> dict[str, Any]:
    """`arguments` are a `learn`'s `locals()`. Those that are no settings are `learn`'s own to deal with."""
    fields, spellings, extra = field_names(config_class), older_spellings(config_class), arguments["network_kwargs"]
    settings = {spellings.get(name, name): value for name, value in arguments.items() if name != "network_kwargs"}
    settings = {name: value for name, value in settings.items() if name in fields}
    settings |= {spellings.get(name, name): value for name, value in extra.items()}
    settings.pop("network", None)
    if callable(network):  # the original swallowed whatever came with a ready-made network, and scripts rely on it
        options, takes_any = network_options(network)
        for name in [] if takes_any else sorted(settings.keys() - {*fields, *options}):
            logger.get_current().log(f"Ignoring {name}={settings.pop(name)!r}, which nothing takes.", level=logger.WARN)
    if settings.get("seed") is None and not settings.get("resume"):
        settings["seed"] = int(np.random.randint(2**30))  # so that set_global_seeds repeats a run, as it used to
    if logger.configured() is None:
        settings.setdefault("log_path", os.environ.get("OPENAI_LOGDIR") or None)
    settings["save_interval"] = settings.get("save_interval") or 0
    settings["callbacks"] = [*filter(None, callbacks), *settings.get("callbacks", ())]
    return {"as_original": True, "preset": "none"} | settings


def require_one_limit(**limits: float) -> None:
    if sum(limit > 0 for limit in limits.values()) > 1:
        raise UsageError(f"Give only one of {', '.join(limits)}.")


class EachIteration:
    """Calls `callback(locals, globals)` before the first update and after each, as TRPO and PPO1 did."""

    def __init__(self, callback: LocalsCallback, window: int) -> None:
        self._callback, self._window = callback, window

    def on_start(self, run: RunState[RunConfig]) -> None:
        tally = run.tally
        names = {
            "iters_so_far": tally.updates,
            "timesteps_so_far": round(tally.budget_steps),
            "episodes_so_far": tally.episodes,
            "rewbuffer": deque((score for score, _, _ in tally.recent), self._window),
            "lenbuffer": deque((length for _, length, _ in tally.recent), self._window),
            "pi": run.model,
            "run": run,
        }
        self._callback(names, {})

    on_update = on_start


def episode_columns(window: int) -> Columns:
    """The original's names for the counters in the algorithms that share their budget."""
    return lambda tally: {
        "EpLenMean": tally.mean_length(window),
        "EpRewMean": tally.mean_score(window),
        "EpThisIter": tally.new_episodes,
        "EpisodesSoFar": tally.episodes,
        "TimestepsSoFar": round(tally.budget_steps),
        "TimeElapsed": tally.seconds,
    }
