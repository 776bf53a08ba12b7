"""Single-environment wrappers that speak the step API of the environment they wrap."""

from baselines.common._door.infos import AGENT_SCORES, Info, raw_reward
from baselines.common._door.results import Step
from baselines.common.wrappers._atari import (
    NOOP,
    ClipRewardEnv,
    EmulatorMaxAndSkip,
    EpisodicLifeEnv,
    FireResetEnv,
    MaxAndSkipEnv,
    NoopResetEnv,
    action_meanings,
)
from baselines.common.wrappers._base import (
    EPISODE_RECORDERS,
    ClipActionsWrapper,
    Environment,
    FrameSkip,
    Observation,
    ObservationWrapper,
    Reset,
    RewardScaler,
    RewardWrapper,
    TimeLimit,
    Wrapper,
    class_names,
    layers,
    offering_old_api,
    records_episodes,
)
from baselines.common.wrappers._describing import (
    MOMENTS,
    Layer,
    effect_of,
    is_harmless,
    label_of,
    name_of,
    named_layers,
    running_statistics,
    wrapper_layers,
)
from baselines.common.wrappers._episodes import (
    Episode,
    EpisodeCounter,
    Monitor,
    RunningEpisode,
    StepTotals,
    checked_columns,
    keyword_names,
    with_failures,
)
from baselines.common.wrappers._frames import FrameStack, LazyFrames, ScaledFloatFrame, WarpFrame
from baselines.common.wrappers._gym import as_gymnasium, innermost
from baselines.common.wrappers._spaces import AnySpace, as_gymnasium_space, keeping_its_kind, of_the_same_kind

__all__ = [
    "ClipActionsWrapper",
    "FrameSkip",
    "ObservationWrapper",
    "RewardScaler",
    "RewardWrapper",
    "TimeLimit",
    "Wrapper",
    "raw_reward",
]
