"""The settings that say where a run's rows go."""

import dataclasses

from baselines.common.errors import UsageError
from baselines.common.logger import Logger, format_names, make_logger
from baselines.common.settings.fields import Settings, setting

_WANDB_OPTIONS = ("project", "entity", "group", "name", "tags")


@dataclasses.dataclass(frozen=True, kw_only=True)
class LogSettings(Settings):
    """The part of every algorithm's Config that opens its logger."""

    log_formats: tuple[str, ...] = setting(
        (),
        "Formats to add to OPENAI_LOG_FORMAT's, which are stdout, log and csv: json, tensorboard or wandb.",
        may_change=True,
    )
    plot_curves: bool = setting(True, "Keep curves.png up to date in the run directory.", may_change=True)
    wandb_project: str | None = setting(None, "Also log to this Weights & Biases project.", may_change=True)
    wandb_entity: str | None = setting(None, "The project's user or team. None: your default.", may_change=True)
    wandb_group: str | None = setting(None, "The run's group in Weights & Biases.", may_change=True)
    wandb_name: str | None = setting(None, "The run's name there. None: that of its folder.", may_change=True)
    wandb_tags: tuple[str, ...] = setting((), "The run's tags there.", may_change=True)

    def checked_formats(self, directory: str | None, rank: int) -> list[str]:
        """This rank's formats. It writes nothing, so a run can call it before it starts."""
        added = format_names([*self.log_formats, *(["wandb"] if self.wandb_project else [])], rank)
        if directory is None and (files := [name for name in added if name != "stdout"]):
            raise UsageError(f"The log format {files[0]} needs a folder. Give log_path.")
        if (options := self._wandb_options()) and "wandb" not in [*added, *format_names(None, 0)]:
            raise UsageError(f"wandb_{next(iter(options))} is set, but Weights & Biases is off. Give wandb_project.")
        return format_names([*format_names(None, rank), *(added if rank == 0 else [])], rank)

    def open_logger(self, directory: str | None, rank: int, append: bool) -> Logger:
        formats = self.checked_formats(directory, rank)
        return make_logger(directory, formats, rank=rank, append=append, options={"wandb": self._wandb_options()})

    def _wandb_options(self) -> dict[str, object]:
        return {name: value for name in _WANDB_OPTIONS if (value := getattr(self, f"wandb_{name}"))}
