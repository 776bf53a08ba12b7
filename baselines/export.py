"""Write ONNX or a SavedModel: python -m baselines.export RUN_OR_CHECKPOINT --out=policy.onnx. See --help."""

import dataclasses
from collections.abc import Sequence

from baselines._commands import ModelFlags, rebuild_model, reporting_errors
from baselines.common._checkpoints import read_checkpoint
from baselines.common.errors import UsageError
from baselines.common.exporting import checked_output, export
from baselines.common.settings import read_command
from baselines.common.settings.fields import setting

_USAGE = """python -m baselines.export RUN_OR_CHECKPOINT --out=FILE.onnx|FOLDER [--name=value ...]

Writes the policy, with its normalisation, as an ONNX file, or as a SavedModel that needs only TensorFlow."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Flags(ModelFlags):
    out: str | None = setting(None, "A file that ends with .onnx, or a new or empty folder for a SavedModel.")
    action_masks: bool | None = setting(None, "Whether the policy takes action masks. None: if training had them.")
    without_wrappers: bool = setting(False, "Accept that wrappers which change actions or observations are left out.")
    overwrite: bool = setting(False, "Replace the ONNX file, if there is one.")


def main(argv: Sequence[str] | None = None) -> None:
    """Export as the flags say."""
    with reporting_errors():
        if (flags := read_command(argv, _Flags, _USAGE)) is None:
            return
        if not (flags.load_path and flags.out):
            raise UsageError("Name a run or checkpoint, and --out: python -m baselines.export runs/a --out=a.onnx")
        checked_output(flags.out, flags.overwrite)  # before the seconds that TensorFlow takes
        checkpoint = read_checkpoint(flags.load_path, flags)
        print(f"Exporting {flags.load_path}", flush=True)
        with rebuild_model(flags.load_path, checkpoint, flags) as model:
            options = {name: getattr(flags, name) for name in ("action_masks", "without_wrappers", "overwrite")}
            signatures = export(model, flags.out, **options)
        print(f"Wrote {flags.out}", *(f"  {name}: {text}" for name, text in signatures.items()), sep="\n")


if __name__ == "__main__":
    main()
