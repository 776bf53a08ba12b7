"""Write a SavedModel: python -m baselines.export RUN_OR_CHECKPOINT --out=FOLDER. See --help."""

import dataclasses
from collections.abc import Sequence

from baselines._commands.exits import reporting_errors
from baselines._commands.rebuild import ModelFlags, rebuild_model
from baselines.common._checkpoints.archive import read_checkpoint
from baselines.common._system.files import checked_folder
from baselines.common.errors import UsageError
from baselines.common.exporting import export
from baselines.common.settings import read_command
from baselines.common.settings.fields import setting

_USAGE = """python -m baselines.export RUN_OR_CHECKPOINT --out=FOLDER [--name=value ...]

Writes the policy, with its normalisation, as a SavedModel that needs only TensorFlow."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Flags(ModelFlags):
    out: str | None = setting(None, "A new or empty folder for the SavedModel.")


def main(argv: Sequence[str] | None = None) -> None:
    """Export as the flags say."""
    with reporting_errors():
        if (flags := read_command(argv, _Flags, _USAGE)) is None:
            return
        if not (flags.load_path and flags.out):
            raise UsageError("Name a run or checkpoint, and a folder: python -m baselines.export runs/a --out=policy")
        checked_folder(flags.out, "--out")  # before the seconds that TensorFlow takes
        checkpoint = read_checkpoint(flags.load_path)
        print(f"Exporting {flags.load_path}", flush=True)
        with rebuild_model(flags.load_path, checkpoint, flags) as model:
            signatures = export(model, flags.out)
        print(f"Wrote {flags.out}", *(f"  {name}: {text}" for name, text in signatures.items()), sep="\n")
        print("Observations go in as the training environment gave them, after its wrappers and frame stack.")


if __name__ == "__main__":
    main()
