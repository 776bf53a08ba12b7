"""AUP's three stages in a row."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from baselines import aup_encoder, aup_q, ppo2
from baselines.aup.defaults import Config
from baselines.aup.model import Model
from baselines.aup.runner import Runner
from baselines.common import logger
from baselines.common._checkpoints.archive import read_checkpoint
from baselines.common._resolution.settings import resolve
from baselines.common.environments import EnvLike
from baselines.common.errors import UsageError
from baselines.common.models import NetworkLike, build_network
from baselines.common.ranks import Ranks
from baselines.common.settings import EnvironmentSettings
from baselines.common.settings.config import RunConfig
from baselines.common.settings.fields import field_names
from baselines.common.training import Training, fit_variant

# What the earlier stages take over. Budgets, evaluation and outputs belong to the last.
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


class _Rehearsal(Runner):
    """For a run that takes no step, and so needs no Q functions."""

    def draw_auxiliary(self, paths: list[Path] | None) -> list[aup_q.Model]:
        return []


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train whichever of the encoder and the auxiliary Q functions are not given, and then the agent."""
    with Training(Config, network, env, settings) as run:  # which settles the settings, and writes nothing
        config, ranks = run.config, run.ranks
    if run.folder and not logger.get_current().get_dir():
        settings["log_path"] = config.log_path or str(run.folder)
        config = dataclasses.replace(config, log_path=settings["log_path"])
    if config.q_aux_path is not None or config.total_timesteps == 0:
        return fit_variant(Config, Model, Runner if config.q_aux_path else _Rehearsal, network, env, settings)
    with contextlib.ExitStack() as cleanup:
        folder = config.log_path or logger.get_current().get_dir() or cleanup.enter_context(TemporaryDirectory())
        _plan(config, env, Path(folder).expanduser(), ranks)
        # The last stage is taken as far as its first step. That finds its mistakes before hours go into the others,
        # and settles the seed.
        unwatched = {"callbacks": ()} | ({} if config.log_path else {"log_formats": ()})
        quiet = contextlib.nullcontext() if config.log_path else logger.using(logger.Logger(None, []))
        with quiet, Training(Config, network, env, settings | unwatched) as run:
            model = Model(run.spaces, run.config, run.ranks)
            if next(run.updates(model, _Rehearsal(run.stepper, model)), None) is None:
                return model  # of a run that was finished already
        model.close()
        seed = run.config.seed
        stages, paths = _plan(dataclasses.replace(config, seed=seed), env, Path(folder).expanduser(), ranks)
        for stage in stages:
            stage().close()
        settings |= {"seed": seed, "resume": config.log_path is not None}
        return fit_variant(Config, Model, functools.partial(Runner, paths=paths), network, env, settings)


def _plan(config: Config, env: EnvLike, folder: Path, ranks: Ranks) -> tuple[list[Callable[[], Any]], list[Path]]:
    """The checked calls of the earlier stages, and where they leave the Q functions."""

    def taken_over(*names: str) -> dict[str, Any]:
        return {name: getattr(config, name) for name in (*_OF_EVERY_STAGE, *names)} | {"preset": "none"}

    encoder_path = Path(config.encoder_path).expanduser() if config.encoder_path else folder / "encoder"
    of_encoder = taken_over() | config.encoder_settings | {"log_path": encoder_path}
    of_q = taken_over(*_OF_PPO) | config.q_settings | {"encoder_path": encoder_path}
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
