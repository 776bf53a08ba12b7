"""Attainable utility preservation (Turner et al. 2020): PPO that avoids side effects."""

import contextlib
import dataclasses
import functools
import shutil
import tempfile
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Discrete

from baselines import aup_encoder, aup_q, ppo2
from baselines.common import logger
from baselines.common._checkpoints import read_checkpoint
from baselines.common._random_streams import generator
from baselines.common._resolution import resolve
from baselines.common.environments import EnvLike
from baselines.common.errors import UsageError
from baselines.common.math_util import Tree
from baselines.common.models import NetworkLike, build_network
from baselines.common.policies import Inputs
from baselines.common.policy_model import load_for
from baselines.common.ranks import Ranks, checksum
from baselines.common.runners import as_rows, as_steps
from baselines.common.settings import EnvironmentSettings
from baselines.common.settings.config import ColumnHelp, Presets, RunConfig
from baselines.common.settings.fields import Need, Needs, field_names, setting
from baselines.common.stepper import Stepper
from baselines.common.training import Progress, Training, fit_variant

__all__ = ["Config", "Model", "Runner", "fit"]

# What the earlier stages inherit. Budgets, evaluation and outputs belong to the last.
_OF_EVERY_STAGE = (
    *(name for name in field_names(EnvironmentSettings) if name not in ("reward_scale", "clip_rewards")),
    *("seed", "as_original", "resume", "comm", "mpi_rank_weight", "device", "xla", "checkpoint_seconds"),
    *("action_masks", "verbose"),
)
_OF_PPO = (
    *(name for name in field_names(ppo2.Config) if name not in (*field_names(RunConfig), "clip_vf")),
    *("gamma", "bootstrap_timeouts", "normalize_observations", "normalize_rewards", "scale_images"),
    *("log_interval", "network_kwargs"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config(ppo2.Config):
    """PPO2's settings, with those of the penalty and of the two earlier stages."""

    noop: int | None = setting(None, "The action that does nothing.")
    aup_coef: float = setting(0.001, "The penalty's first weight.", minimum=0)
    aup_coef_final: float = setting(0.01, "Its last weight, reached geometrically.", minimum=0)
    num_q_aux: int | None = setting(None, "How many auxiliary Q functions to draw. None: all.", minimum=1)
    q_aux_path: str | None = setting(None, "A folder of aup_q models. None: train them first.")
    encoder_path: str | None = setting(None, "Their aup_encoder. None: train it first.")
    encoder_settings: dict[str, Any] = setting({}, "Settings for training aup_encoder.")
    q_settings: dict[str, Any] = setting({}, "Settings of aup_q that differ from this run's.")

    needs: ClassVar[Needs] = {
        "encoder_path q_settings": Need("with q_aux_path. Drop one of them", lambda config, _: not config.q_aux_path),
        "encoder_settings": Need(
            "with q_aux_path or encoder_path, which skip that stage. Drop it",
            lambda config, _: not (config.q_aux_path or config.encoder_path),
        ),
    }
    presets: ClassVar[Presets] = {
        "procgen": {**ppo2.Config.presets["procgen"], "noop": 4},
        "atari": {**ppo2.Config.presets["atari"], "noop": 0},
        "general": ppo2.Config.presets["general"],
    }
    column_help: ClassVar[ColumnHelp] = {
        **ppo2.Config.column_help,
        "aup/penalty, aup/coef": "The mean penalty before its weight, and that weight.",
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.noop is None:
            raise UsageError("AUP measures change against doing nothing. Name that action with noop.")
        if (self.aup_coef == 0) != (self.aup_coef_final == 0):
            raise UsageError("A weight cannot grow geometrically from or to 0. Set both aup_coef and aup_coef_final.")

    def rates(self, remaining: float) -> dict[str, float]:
        weight = self.aup_coef**remaining * self.aup_coef_final ** (1 - remaining)
        return super().rates(remaining) | {"aup_coef": weight}


class Model(ppo2.Model):
    """PPO2's Model, which also logs the penalty and its weight."""

    config: Config

    def update(self, batch: ppo2.Batch, progress: Progress) -> dict[str, float]:
        penalty = float(self.ranks.moments(batch.extras["penalties"]).mean)
        columns = {"aup/penalty": penalty, "aup/coef": self.rates_at(progress)["aup_coef"]}
        return super().update(batch, progress) | columns


def q_functions_in(folder: Path) -> list[Path]:
    """The checkpoint or run that `folder` is, or else those in it."""
    if folder.is_file() or (folder / "config.json").exists():
        return [folder]
    paths = (path for path in folder.glob("[!.]*") if ".old-" not in path.name)
    return sorted(path for path in paths if path.is_file() or (path / "config.json").exists())


class Runner(ppo2.Runner):
    """Subtracts the penalty from each reward."""

    config: Config

    def __init__(self, stepper: Stepper, model: Model, paths: list[Path] | None = None) -> None:
        """`paths` are the auxiliary Q functions to draw from, by default those in `q_aux_path`."""
        super().__init__(stepper, model)
        noop, space = self.config.noop, stepper.spaces.action
        if not isinstance(space, Discrete):
            raise UsageError(f"AUP needs Discrete actions, not {space}. Use ppo2.")
        if noop is None or not space.contains(noop):
            raise UsageError(f"noop={noop} is not an action of {space}.")
        self._noop = noop - int(space.start)
        self._auxiliary = [] if paths == [] else self.draw_auxiliary(paths)  # none for a dry run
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
        self._weight = self.model.rates_at(progress)["aup_coef"]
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


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train the encoder and the auxiliary Q functions unless they are given, and then the agent."""

    def train_agent(paths: list[Path] | None) -> Model:
        return fit_variant(Config, Model, functools.partial(Runner, paths=paths), network, env, settings)

    with Training(Config, network, env, settings) as run:  # only to resolve the settings
        config, ranks = run.config, run.ranks
    if run.folder and not logger.get_current().get_dir():
        settings["log_path"] = config.log_path or str(run.folder)
        config = dataclasses.replace(config, log_path=settings["log_path"])
    if config.q_aux_path is not None or config.total_timesteps == 0:
        return train_agent(None if config.q_aux_path else [])
    _earlier_stages(config, env, Path(), ranks)  # only to check their settings
    # A dry run of the last stage finds its mistakes before hours are spent, and fixes the seed.
    unwatched = {"callbacks": ()} | ({} if config.log_path else {"log_formats": ()})
    quiet = contextlib.nullcontext() if config.log_path else logger.using(logger.Logger(None, []))
    with quiet, Training(Config, network, env, settings | unwatched) as run:
        model = Model(run.spaces, run.config, run.ranks)
        if next(run.updates(model, Runner(run.stepper, model, paths=[])), None) is None:
            return model  # of a run that was finished already
    model.close()

    config = dataclasses.replace(config, seed=run.config.seed)
    log_folder = config.log_path or logger.get_current().get_dir()
    folder = Path(log_folder or tempfile.mkdtemp(prefix="aup-")).expanduser()
    stages, paths = _earlier_stages(config, env, folder, ranks)
    for stage in stages:
        stage().close()
    settings |= {"seed": config.seed, "resume": config.log_path is not None}
    model = train_agent(paths)
    if not log_folder:  # only now, so that a failure keeps the finished stages
        shutil.rmtree(folder)
    return model


def _earlier_stages(config: Config, env: EnvLike, folder: Path, ranks: Ranks) -> tuple[list[Any], list[Path]]:
    """The `fit` calls of the encoder and the Q functions, and the folders of the latter."""

    def inherited(*names: str) -> dict[str, Any]:
        return {name: getattr(config, name) for name in (*_OF_EVERY_STAGE, *names)} | {"preset": "none"}

    encoder_path = Path(config.encoder_path).expanduser() if config.encoder_path else folder / "encoder"
    of_encoder = inherited() | config.encoder_settings | {"log_path": encoder_path}
    of_q = inherited(*_OF_PPO) | config.q_settings | {"encoder_path": encoder_path}
    if "network" in config.q_settings:
        of_q["network_kwargs"] = config.q_settings.get("network_kwargs", {})
    q_network: Any = of_q.pop("network", config.network)

    latent_size = resolve(aup_encoder.Config, None, env, of_encoder).latent_size
    checked = resolve(aup_q.Config, q_network, env, of_q)
    if checked.network and build_network(checked.network, checked.network_kwargs).state_size:
        raise UsageError("An auxiliary Q function cannot be recurrent. Give it another network in q_settings.")
    if config.encoder_path:
        latent_size = ranks.from_first(lambda: read_checkpoint(encoder_path)["settings"].get("latent_size", 1))
    if (config.num_q_aux or 0) > latent_size:
        raise UsageError(f"num_q_aux={config.num_q_aux} needs an encoder whose latent_size is that, not {latent_size}.")

    paths = [folder / "q_aux" / str(index) for index in range(latent_size)]
    stages: list[Any] = [] if config.encoder_path else [functools.partial(aup_encoder.fit, None, env, **of_encoder)]
    for index, path in enumerate(paths):
        stages.append(functools.partial(aup_q.fit, q_network, env, **of_q | {"latent_index": index, "log_path": path}))
    return stages, paths
