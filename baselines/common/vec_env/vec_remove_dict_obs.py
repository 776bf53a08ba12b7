"""Picking one part of Dict observations."""

from gymnasium import spaces

from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.vec_env.vec_env import VecEnv, VecEnvObservationWrapper


class VecExtractDictObs(VecEnvObservationWrapper):
    """Shows only the entry `key` of each observation."""

    def __init__(self, venv: VecEnv, key: str) -> None:
        super().__init__(venv)
        space = self.observation_space
        if not isinstance(space, spaces.Dict):
            raise UsageError(f"VecExtractDictObs needs Dict observations, not {space}. Leave it out.")
        if key not in space.spaces:
            raise UsageError(f"The observations have no entry {key!r}. Choose from {', '.join(map(repr, space))}.")
        self.key = key
        self.observation_space = space[key]

    def process(self, obs: Tree) -> Tree:
        return obs[self.key]
