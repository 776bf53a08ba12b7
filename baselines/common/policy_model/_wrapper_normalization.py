"""The statistics of a user's own VecNormalize, which stays in charge of training."""

from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from baselines.common.errors import UsageError
from baselines.common.policy_model._normalization import standardized
from baselines.common.running_mean_std import RunningMeanStd
from baselines.common.wrappers import class_names, layers


def find_vec_normalize(env: Any) -> Any:
    return next((layer for layer in layers(env) if "VecNormalize" in class_names(layer)), None)


class WrapperNormalizer:
    """Reads and writes the wrapper's attributes each time, because scripts assign new ones."""

    def __init__(self, wrapper: Any, observation_shape: tuple[int, ...] | None) -> None:
        self._wrapper, self._shape = wrapper, observation_shape
        self._name = "obs_rms" if "obs_rms" in vars(wrapper) else "ob_rms"  # Stable-Baselines3's, or the original's
        self._clip_name = "clip_obs" if self._name == "obs_rms" else "clipob"

    @classmethod
    def detached(cls, state: dict[str, Any], observation_shape: tuple[int, ...] | None) -> Self:
        """For a model that is loaded without its environment."""
        observations, returns = (RunningMeanStd() if name in state else None for name in ("observations", "rewards"))
        epsilon = state.get("observations", {}).get("epsilon")
        normalizer = cls(SimpleNamespace(ob_rms=observations, ret_rms=returns, epsilon=epsilon), observation_shape)
        normalizer.restore(state)
        return normalizer

    @property
    def statistics(self) -> dict[str, Any]:
        """Of what it normalises: "observations", "rewards", or both."""
        wrapper = vars(self._wrapper)
        both = {
            "observations": wrapper.get(self._name) if wrapper.get("norm_obs", True) else None,
            "rewards": wrapper.get("ret_rms") if wrapper.get("norm_reward", True) else None,
        }
        if isinstance(both["observations"], dict):
            raise UsageError("A VecNormalize of Dict observations cannot be saved. Use normalize_observations instead.")
        return {name: each for name, each in both.items() if each is not None}

    def __call__(self, observations: Any) -> Any:
        """Normalise raw arrays, or tensors by the statistics as they are now."""
        statistics = self.statistics.get("observations")
        if statistics is None:
            return observations
        if np.shape(statistics.mean) != self._shape:
            raise UsageError(
                "A wrapper outside VecNormalize reshaped this model's observations, so it cannot take raw ones. "
                "Call step() on what the training environment emits, or put VecNormalize outermost."
            )
        mean, scale = np.float32(statistics.mean), np.float32(1 / np.sqrt(statistics.var + self._wrapper.epsilon))
        return standardized(observations, mean, scale, float(getattr(self._wrapper, self._clip_name)))

    def state(self) -> dict[str, Any]:
        """In the form of the model's own normalisers, so that either can take the other's."""
        state: dict[str, Any] = {
            name: {"mean": np.array(each.mean), "variance": np.array(each.var), "count": float(each.count)}
            for name, each in self.statistics.items()
        }
        if "observations" in state:
            clip, epsilon = float(getattr(self._wrapper, self._clip_name)), float(self._wrapper.epsilon)
            parts = {"0": state["observations"]}
            state["observations"] = {"parts": parts, "clip": clip, "variance_floor": 0.0, "epsilon": epsilon}
        return state

    def restore(self, state: dict[str, Any]) -> None:
        for name, statistics in self.statistics.items():
            if (saved := state.get(name)) is None:
                continue
            if name == "observations":
                if list(saved["parts"]) != ["0"]:
                    raise UsageError("The checkpoint's statistics do not suit a VecNormalize. Leave that wrapper out.")
                setattr(self._wrapper, self._clip_name, saved["clip"])
                saved = saved["parts"]["0"] | {
                    "variance": np.maximum(saved["parts"]["0"]["variance"], saved["variance_floor"])
                }
            statistics.mean, statistics.var, statistics.count = saved["mean"], saved["variance"], saved["count"]
