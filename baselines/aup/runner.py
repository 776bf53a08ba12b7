"""Experience with a penalty for changing what could be attained."""

from pathlib import Path

import numpy as np
from gymnasium.spaces import Discrete, Space

from baselines import aup_q, ppo2
from baselines.aup.defaults import Config
from baselines.aup.model import Model
from baselines.common._system.random_streams import generator
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.policies import Inputs
from baselines.common.policy_model import load_for
from baselines.common.ranks import checksum
from baselines.common.runners import as_rows, as_steps
from baselines.common.stepper import Stepper
from baselines.common.training import Progress

__all__ = ["Runner"]


def _noop_index(config: Config, space: Space) -> int:
    if not isinstance(space, Discrete):
        raise UsageError(f"AUP needs Discrete actions, not {space}. Use ppo2.")
    if config.noop is None or not space.contains(config.noop):
        raise UsageError(f"noop={config.noop} is not an action of {space}.")
    return config.noop - int(space.start)


def q_functions_in(folder: Path) -> list[Path]:
    """The checkpoint or run that `folder` is, or else those in it."""
    if folder.is_file() or (folder / "config.json").exists():
        return [folder]
    paths = (path for path in folder.glob("[!.]*") if ".old-" not in path.name)
    return sorted(path for path in paths if path.is_file() or (path / "config.json").exists())


class Runner(ppo2.Runner):
    """Takes the penalty from each reward."""

    config: Config

    def __init__(self, stepper: Stepper, model: Model, paths: list[Path] | None = None) -> None:
        """`paths` are the auxiliary Q functions to draw from, by default those in `q_aux_path`."""
        super().__init__(stepper, model)
        self._noop = _noop_index(self.config, stepper.spaces.action)
        self._auxiliary = self.draw_auxiliary(paths)
        self._checksums = [checksum(each.theta) for each in self._auxiliary]

    def draw_auxiliary(self, paths: list[Path] | None) -> list[aup_q.Model]:
        """Load `num_q_aux` of the Q functions, the same ones on all ranks."""
        config, model, ranks = self.config, self.model, self.model.ranks
        found = ranks.from_first(lambda: paths or q_functions_in(Path(str(config.q_aux_path)).expanduser()))
        count = config.num_q_aux or max(1, len(found))
        if len(found) < count:
            raise UsageError(f"AUP needs {count} auxiliary Q functions, and {config.q_aux_path} holds {len(found)}.")
        drawn = generator(ranks.broadcast(model.seed), "auxiliary").choice(len(found), count, replace=False)
        return [load_for(model, self.stepper.venv, found[index], "aup_q", config.q_settings) for index in sorted(drawn)]

    def state(self) -> dict[str, Tree]:
        return super().state() | {"auxiliary": self._checksums}

    def restore(self, state: dict[str, Tree]) -> None:
        super().restore(state)
        self._checksums = self._checksums or state["auxiliary"]
        if state["auxiliary"] not in ([], self._checksums):
            raise UsageError("Cannot resume: the auxiliary Q functions are not the ones that this run began with.")

    def run(self, progress: Progress) -> ppo2.Batch:
        self._weight = self.config.penalty_weight(progress.remaining)
        return super().run(progress)._replace(extras={"penalties": self._penalties})

    def learning_rewards(
        self, inputs: Inputs, actions: np.ndarray, rewards: np.ndarray, dones: np.ndarray
    ) -> np.ndarray:
        """r − c·mean |Q(s, a) − Q(s, no-op)|, where r is already normalised."""
        observations, taken = as_rows((inputs.observations, actions))
        q = np.array([each.q_values(observations) for each in self._auxiliary])
        self._penalties = np.abs(q[:, np.arange(len(taken)), taken] - q[:, :, self._noop]).mean(axis=0)
        rewards = super().learning_rewards(inputs, actions, rewards, dones)
        return rewards - self._weight * as_steps(self._penalties, rewards.shape[1])
