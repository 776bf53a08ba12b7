"""AUP's three stages in a row."""

import contextlib
import functools
import tempfile
from pathlib import Path
from typing import Any

from baselines import aup_encoder, aup_q, ppo2
from baselines.aup.defaults import Config
from baselines.aup.model import Model
from baselines.aup.runner import Runner, noop_index
from baselines.common import logger
from baselines.common.checkpoints.archive import read_checkpoint
from baselines.common.environments import EnvironmentSettings, EnvLike, open_environment
from baselines.common.errors import UsageError
from baselines.common.networks import NetworkLike
from baselines.common.ranks import Ranks
from baselines.common.settings.config import RunConfig
from baselines.common.settings.resolution import field_names, resolve

# What the earlier stages take over. Budgets, evaluation and outputs belong to the last.
_OF_EVERY_STAGE = (
    *field_names(EnvironmentSettings),
    *(
        "seed",
        "resume",
        "comm",
        "mpi_rank_weight",
        "device",
        "xla",
        "checkpoint_seconds",
        "action_masks",
        "log_formats",
    ),
)
_OF_PPO = (
    *(name for name in field_names(ppo2.Config) if name not in (*field_names(RunConfig), "clip_vf")),
    *("gamma", "bootstrap_timeouts", "normalize_observations", "normalize_rewards", "log_interval", "network_kwargs"),
)


def fit(network: NetworkLike, env: EnvLike, **settings: Any) -> Model:
    """Train whichever of the encoder and the auxiliary Q functions are not given, and then the agent."""
    config, ranks = resolve(Config, network, env, settings), Ranks.join(settings.get("comm"))
    with contextlib.ExitStack() as cleanup:
        runner: Any = Runner
        if config.q_aux_path is None:
            folder = config.log_path or logger.get_current().get_dir()
            folder = folder or cleanup.enter_context(tempfile.TemporaryDirectory())
            runner = functools.partial(Runner, paths=_earlier_stages(config, env, Path(folder).expanduser(), ranks))
        return ppo2.fit_variant(Config, Model, runner, network, env, settings)


def _earlier_stages(config: Config, env: EnvLike, folder: Path, ranks: Ranks) -> list[Path]:
    def taken_over(*names: str) -> dict[str, Any]:
        return {name: getattr(config, name) for name in (*_OF_EVERY_STAGE, *names)} | {"preset": "none"}

    encoder_path = Path(config.encoder_path).expanduser() if config.encoder_path else folder / "encoder"
    of_encoder = taken_over() | config.encoder_settings | {"log_path": encoder_path}
    of_q = taken_over(*_OF_PPO) | config.q_settings | {"encoder_path": encoder_path}
    if "network" in config.q_settings:
        of_q["network_kwargs"] = config.q_settings.get("network_kwargs", {})
    q_network: Any = of_q.pop("network", config.network)

    # Every mistake that a later stage would find, before hours go into the first.
    latent_size = resolve(aup_encoder.Config, None, env, of_encoder).latent_size
    resolve(aup_q.Config, q_network, env, of_q)
    with contextlib.closing(open_environment(env, config, seed=0, cores=1)) as environment:
        noop_index(config, environment.venv.action_space)
    if config.encoder_path:
        latent_size = ranks.from_first(lambda: read_checkpoint(encoder_path)["settings"].get("latent_size", 1))
    if (config.num_q_aux or 0) > latent_size:
        raise UsageError(f"num_q_aux={config.num_q_aux} needs an encoder whose latent_size is that, not {latent_size}.")

    if not config.encoder_path:
        aup_encoder.fit(None, env, **of_encoder).close()
    paths = [folder / "q_aux" / str(index) for index in range(latent_size)]
    for index, path in enumerate(paths):
        aup_q.fit(q_network, env, **of_q | {"latent_index": index, "log_path": path}).close()
    return paths
