"""The wrappers that a model learns in, and the running statistics of those that normalise."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.running_mean_std import frozen_copy
from baselines.common.vec_env import VecEnv, inner_layers
from baselines.common.wrappers import MOMENTS, Layer, is_named, layers, running_statistics, wrapper_layers

# mean, var and count, with a row for each copy. A VecNormalize adds its `depth`, the number of
# layers inside it, and for observations its `clip` and `epsilon`.
Rows = Mapping[str, Any]
Statistics = Mapping[str, Rows]  # by the names in KINDS
KINDS = {"obs_rms": "observations", "return_rms": "rewards"}

_NO_CLIP = float(np.finfo(np.float32).max)


class Wrapping:
    """Reads, writes and freezes the statistics of VecNormalize or Gymnasium's normalising wrappers.

    A vector's own wrappers are read each time, because scripts assign new statistics to them. Those
    inside its copies may be in workers that a model outlasts, so reaching them needs the `venv`.
    """

    def __init__(self, layers: list[Layer] | None = None, statistics: Statistics | None = None) -> None:
        self.layers = layers  # innermost first; None where they were not recorded
        self._kept = dict(statistics or {})
        self._in_copies: list[str] = []
        self._in_vector: dict[str, tuple[Any, str, int | None]] = {}  # wrapper, attribute, depth

    @classmethod
    def of(cls, venv: VecEnv) -> Self:
        """Find the wrappers of a VecEnv and of its copies."""
        copies = inner_layers(venv) or [[]]
        wrapping = cls([*copies[0], *wrapper_layers(venv)])
        in_copies = [sorted(name for layer in each for name in layer["statistics"]) for each in copies]
        wrapping._in_copies, names = in_copies[0], [*in_copies[0]]
        for wrapper in layers(venv):
            depth = len(copies[0]) + len(wrapper_layers(wrapper)) if is_named(wrapper, "VecNormalize") else None
            for name, attribute in running_statistics(wrapper).items():
                wrapping._in_vector[name] = wrapper, attribute, depth
                names.append(name)
        if len(set(names)) < len(names) or any(each != in_copies[0] for each in in_copies):
            raise UsageError(
                "These normalising wrappers' statistics cannot be saved. Keep one of a kind in "
                "every copy, or use normalize_observations and normalize_rewards."
            )
        wrapping.refresh(venv)
        return wrapping

    @property
    def statistics(self) -> Statistics:
        """As they are now, or for those inside copies, as they were at the last `refresh`."""
        found = dict(self._kept)
        for name, (wrapper, attribute, depth) in self._in_vector.items():
            if (running := getattr(wrapper, attribute)) is None:  # a script has turned it off
                continue
            settings = {key: float(getattr(wrapper, own)) for key, own in self._settings(name).items()}
            found[name] = _rows([running]) | settings | ({} if depth is None else {"depth": depth})
        return found

    def state(self) -> dict[str, Tree]:
        """The arguments of a copy that needs no environment."""
        return {"layers": self.layers, "statistics": self.statistics}

    def refresh(self, venv: VecEnv) -> None:
        """Fetch the statistics inside the copies."""
        self._kept = {name: _rows(venv.get_attr(name)) for name in self._in_copies}

    def write(self, statistics: Statistics, venv: VecEnv | None = None, *, frozen: bool = False) -> None:
        """Each copy takes its own row. If frozen, or of another number, all take pooled rows."""
        for name, present in self.statistics.items():
            saved = statistics.get(name)
            if saved is None or saved["mean"].shape[1:] != present["mean"].shape[1:]:
                continue
            if name in self._kept:
                self._kept[name] = {**present, **{key: saved[key] for key in present if key in saved}}
            held = self._held(name, venv)
            for index, running in enumerate(held):
                running = frozen_copy(running) if frozen else running
                is_own = len(saved["count"]) == len(held) and not frozen
                vars(running).update({key: saved[key][index].copy() for key in MOMENTS} if is_own else pooled(saved))
                self._hold(name, running, index, venv)
            for key, attribute in self._settings(name).items():
                setattr(self._in_vector[name][0], attribute, saved.get(key, present[key]))

    @contextlib.contextmanager
    def frozen_at(self, statistics: Statistics, venv: VecEnv) -> Iterator[None]:
        """In this block, the wrappers apply these statistics and do not update them."""
        before = self.statistics
        own = {name: self._held(name, venv) for name in before.keys() & statistics.keys()}
        try:
            self.write(statistics, venv, frozen=True)
            yield
        finally:
            self.write(before)  # for the clip and epsilon
            for name, held in own.items():
                for index, running in enumerate(held):
                    self._hold(name, running, index, venv)

    def observation_rule(self) -> tuple[Rows, list[Layer]] | None:
        """How a wrapper normalises observations, if any, and the outer ones that change them."""
        rows, chain = self.statistics.get("obs_rms"), self.layers or []
        if rows is not None and "depth" not in rows:
            depth = next((i + 1 for i, layer in enumerate(chain) if layer["name"] == "NormalizeObservation"), 0)
            epsilon = chain[depth - 1]["options"].get("epsilon", 1e-8)
            rows = {**rows, "depth": depth, "clip": _NO_CLIP, "epsilon": epsilon} if depth else None
        if rows is None:
            return None
        return {**rows, **pooled(rows)}, [each for each in chain[rows["depth"] :] if "observations" in each["changes"]]

    def layers_left_out(self) -> list[Layer] | None:
        """The wrappers whose work the model does not do itself."""
        rule = self.observation_rule()
        if rule is None or rule[1] or self.layers is None:
            return self.layers
        return [layer for layer in self.layers if "obs_rms" not in layer["statistics"]]

    def _settings(self, name: str) -> dict[str, str]:
        """A VecNormalize's other attributes that shape observations, by their keys in `Rows`."""
        wrapper, _, depth = self._in_vector.get(name, (None, None, None))
        if depth is None or name != "obs_rms":
            return {}
        return {"clip": "clip_obs" if "clip_obs" in vars(wrapper) else "clipob", "epsilon": "epsilon"}

    def _held(self, name: str, venv: VecEnv | None) -> list[Any]:
        if name in self._in_vector:
            return [getattr(*self._in_vector[name][:2])]
        return [] if venv is None else venv.get_attr(name)

    def _hold(self, name: str, running: object, index: int, venv: Any) -> None:
        if name in self._in_vector:
            setattr(*self._in_vector[name][:2], running)
        else:
            venv.set_attr(name, running, index)


def wrapper_normalizes(env: Any) -> set[str]:
    """Which of "observations" and "rewards" the wrappers of a VecEnv or environment normalise."""
    names = [name for layer in layers(env) for name in running_statistics(layer)]
    names += [name for each in inner_layers(env) for layer in each for name in layer["statistics"]]
    return {KINDS[name] for name in names}


def pooled(rows: Rows) -> dict[str, Tree]:
    """The moments of all copies' samples taken together."""
    if len(rows["count"]) == 1:
        return {moment: rows[moment][0].copy() for moment in MOMENTS}
    weights, dtype = rows["count"] / rows["count"].sum(), rows["mean"].dtype
    mean = np.tensordot(weights, rows["mean"], 1)
    variance = np.tensordot(weights, rows["var"] + (rows["mean"] - mean) ** 2, 1)
    return {"mean": mean.astype(dtype), "var": variance.astype(dtype), "count": float(rows["count"].mean())}


def _rows(held: list[Any]) -> dict[str, Any]:
    return {moment: np.array([getattr(each, moment) for each in held]) for moment in MOMENTS}
