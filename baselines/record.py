"""Record transitions: python -m baselines.record --env=ID --out=FILE.npz. See --help."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

from baselines._commands import PlayFlags, current_id, rebuild, reporting_errors
from baselines.common._checkpoints import read_checkpoint
from baselines.common.errors import UsageError
from baselines.common.recording import RecordingSettings, record
from baselines.common.settings import EnvironmentSettings, read_command
from baselines.common.settings.fields import field_names

_USAGE = """python -m baselines.record --env=ID --out=FILE.npz [--load_path=CHECKPOINT] [--name=value ...]

Records a random policy, a trained one or a function of yours, as arrays shaped [num_timesteps, num_env, ...]."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Flags(RecordingSettings, PlayFlags, EnvironmentSettings):  # type: ignore[misc]
    """The flags of all three classes. Where two define the same flag, the first wins."""


def main(argv: Sequence[str] | None = None) -> None:
    """Record as the flags say."""
    with reporting_errors(), contextlib.ExitStack() as resources:
        if (flags := read_command(argv, _Flags, _USAGE)) is None:
            return
        settings: dict[str, Any]
        if flags.load_path:
            model, env, settings = rebuild(flags.load_path, read_checkpoint(flags.load_path, flags), flags)
            resources.enter_context(model)
        elif flags.env and not (flags.alg or flags.network or flags.value_network):
            model, env = None, current_id(flags.env)
            settings = {"env_kwargs": flags.env_kwargs, "wrappers": flags.wrappers or ()}
        else:
            raise UsageError("Give --load_path for a trained policy, or else --env without --alg or --network.")
        # A setting of the environment that no flag changes stays as the model has it.
        changed = {
            name: getattr(flags, name)
            for name, usual in vars(EnvironmentSettings()).items()
            if getattr(flags, name) not in (usual, None)
        }
        settings = changed | settings | {name: getattr(flags, name) for name in field_names(RecordingSettings)}
        shapes = record(env, model=model, **settings)
        if flags.out:
            print(f"Wrote {flags.out}", *(f"  {name} {list(shape)}" for name, shape in shapes.items()), sep="\n")
        if flags.frames:
            print(f"Wrote the frames into {flags.frames}")


if __name__ == "__main__":
    main()
