"""The settings that say when a run is filmed."""

import dataclasses

from baselines.common.settings.fields import Settings, setting


@dataclasses.dataclass(frozen=True, kw_only=True)
class VideoSettings(Settings):
    """The part of every algorithm's Config that `TrainingVideos` reads."""

    save_video_interval: int = setting(
        0, "Steps of each environment between clips of training; 0 for none.", minimum=0, may_change=True
    )
    save_video_length: int = setting(
        200, "Frames in each of those clips, and the most in a checkpoint's.", minimum=1, may_change=True
    )
    save_video_checkpoints: bool = setting(False, "Film an episode of each checkpoint's policy.", may_change=True)
    save_video_episodes: int = setting(
        0,
        "Film the first environment's episodes 0, 1, 4, 9, … below this number, then its multiples; 0 for none.",
        minimum=0,
        may_change=True,
    )
