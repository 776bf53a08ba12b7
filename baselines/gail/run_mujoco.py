"""GAIL on MuJoCo, with the original's flags and its settings."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from baselines._commands import reporting_errors
from baselines._commands.train import train_from_command_line
from baselines.common.errors import UsageError
from baselines.common.settings import flag_words, split_flags, take_text, typed_settings
from baselines.common.settings.fields import Settings, setting

_SHARED = {"seed": 0, "network": "mlp", "num_hidden": 100, "rescale_actions": False}
_OF_GAIL = {"total_timesteps": 5_000_000, "learned_reward": "positive", "absorbing": False, "g_step": 3, "d_step": 1}
_RENAMED = {
    "env_id": "env",
    "log_dir": "log_path",
    "load_model_path": "load_path",
    "policy_hidden_size": "num_hidden",
    "policy_entcoeff": "ent_coef",
    "save_per_iter": "save_interval",
    "traj_limitation": "demonstrated_episodes",
    "expert_path": "demonstrations",
}
_FOR_CLONING_TOO = ("env", "seed", "demonstrations", "demonstrated_episodes", "num_hidden", "env_kwargs", "wrappers")
_STEPS_IN_AN_UPDATE = 100  # of cloning


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Switches(Settings):
    pretrained: bool = setting(False, "Start from a clone.")
    no_pretrained: bool = setting(False, "Do not.")


def main(argv: Sequence[str] | None = None) -> Any:
    """Train as the flags say, with `--pretrained` from a clone, and return the model."""
    with reporting_errors():
        given = split_flags(sys.argv[1:] if argv is None else argv)
        flags = {_RENAMED.get(name, name): value for name, value in given.items()}
        if flags.pop("task", "train") != "train" or flags.keys() & {"stochastic_policy", "save_sample"}:
            raise UsageError("This script only trains. Use python -m baselines.evaluate, or baselines.record.")
        if flags.pop("algo", "trpo") != "trpo":
            raise UsageError("This script runs TRPO. Use python -m baselines.run --alg=gail_ppo2.")
        if flags.get("demonstrated_episodes") == "-1":
            del flags["demonstrated_episodes"]
        if folder := take_text(flags, "checkpoint_dir"):
            flags.setdefault("save_path", str(Path(folder, "gail")))
        iterations = take_text(flags, "BC_max_iter") or "10000"
        if not iterations.isdecimal():
            raise UsageError(f"--BC_max_iter must be a whole number, not {iterations!r}.")
        switches = {name: flags.pop(name) for name in given if name in ("pretrained", "no_pretrained")}
        last_switch = [*typed_settings(switches, _Switches).items()][-1:]
        defaults: dict[str, object] = _SHARED | _OF_GAIL
        if last_switch in ([("pretrained", True)], [("no_pretrained", False)]) and "help" not in flags:
            defaults["load_path"] = _clone(flags, int(iterations), flags.get("log_path"))
    return train_from_command_line(flag_words(flags), "gail", "Hopper-v5", **defaults)


def _clone(flags: dict[str, str | None], iterations: int, folder: str | None) -> Any:
    own = {name: value for name, value in flags.items() if name.partition(".")[0] in _FOR_CLONING_TOO}
    own |= {"log_path": f"{folder}-bc", "resume": flags.get("resume", "False")} if folder else {}
    budget = {"max_iters": max(1, iterations // _STEPS_IN_AN_UPDATE), "gradient_steps": _STEPS_IN_AN_UPDATE}
    return train_from_command_line(flag_words(own), "bc", "Hopper-v5", **_SHARED | budget, batch_size=128, lr=3e-4)


if __name__ == "__main__":
    main()
