"""What a run starts from: nothing, the weights in `load_path`, or its own last checkpoint."""

import secrets
import time
from typing import Any

from baselines.common._checkpoints.weights import implied_settings, read_weights
from baselines.common._resolution.algorithms import algorithm_name
from baselines.common._resolution.settings import field_names
from baselines.common._system.random_streams import generator
from baselines.common.errors import UsageError
from baselines.common.policy_model import BaseModel, find_vec_normalize
from baselines.common.ranks import Ranks
from baselines.common.settings.config import RunConfig
from baselines.common.training._directory import RunDirectory
from baselines.common.training._resumption import accepted_changes, is_finished, read_latest, resume_summary
from baselines.common.training._tally import Tally


class Origin:
    """Rank 0 reads the file, and every method is collective."""

    def __init__(self, config: RunConfig, env: Any, directory: RunDirectory | None, ranks: Ranks) -> None:
        self._ranks = ranks
        self._resumed: Any = ranks.from_first(lambda: read_latest(directory) if config.resume and directory else None)
        path = None if self._resumed else config.load_path
        self._loaded = ranks.from_first(lambda: read_weights(path) if path else None)
        self.resumes, self.has_weights = bool(self._resumed), bool(self._resumed or self._loaded)
        self.implied_settings: dict[str, Any] = self._resumed["run"]["implied_settings"] if self._resumed else {}
        # Stretches of time whose training no checkpoint kept. Monitor files still have their episodes.
        run = self._resumed["run"] if self._resumed else None
        self.undone: list[list[float]] = [*run["undone"], [run["time"], time.time()]] if run else []
        if self._loaded:
            implied = implied_settings(self._loaded, config.preset, find_vec_normalize(env))
            self.implied_settings = {name: implied[name] for name in field_names(config) if name in implied}

    def seeds(self, given: int | None) -> tuple[int, int]:
        """The run's, and its environments'. A missing seed is the resumed run's, or is drawn once for all ranks."""
        resumed = self._resumed
        drawn = resumed["settings"]["seed"] if resumed else self._ranks.broadcast(secrets.randbelow(2**30))
        seed = drawn if given is None else given
        if resumed and (updates := resumed["run"]["tally"]["updates"]):
            return seed, int(generator(seed, "environments", updates).integers(2**30))  # or the first episodes recur
        return seed, seed

    def restore(self, model: BaseModel[Any], runner: Any, tally: Tally) -> None:
        if resumed := self._resumed:
            if (was := resumed["algorithm"]) != (now := algorithm_name(model)):
                raise UsageError(f"Cannot resume {model.config.log_path}: alg was {was} and is now {now}.")
            self._changes = self._ranks.from_first(lambda: accepted_changes(resumed, model.config, model.env_record))
            model.restore(resumed)
            runner.restore(resumed["run"]["runner"])
            tally.restore(resumed["run"]["tally"])
        elif self._loaded:
            model.restore_weights(self._loaded)
        model.theta = self._ranks.broadcast(model.theta)

    def is_finished(self, config: RunConfig) -> bool:
        return self.resumes and is_finished(self._resumed, config)

    def take_summary(self, config: RunConfig, remaining: float) -> list[str]:
        """Lines for the start of the log. The checkpoint is let go."""
        resumed, loaded, self._resumed, self._loaded = self._resumed, self._loaded, None, None
        if resumed:
            return [
                *resume_summary(resumed, config, self._ranks.size, remaining),
                *(f"  {change}" for change in self._changes),
            ]
        if not loaded:
            return []
        implied = [f"{name}={value}" for name, value in self.implied_settings.items() if getattr(config, name) == value]
        return [f"Starting from {config.load_path}" + (f", which implies {', '.join(implied)}" if implied else "")]
