"""Weights & Biases, through its own client. Its variables, such as WANDB_MODE, apply as usual."""

import os
import secrets
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from baselines.common._system.files import replacing
from baselines.common.errors import UsageError
from baselines.common.logger._writers import KVWriter, PathLike, as_number


class WandbOutputFormat(KVWriter):
    """`options` go to `wandb.init`. With `append`, the run that this folder holds goes on under its id."""

    def __init__(self, dir: PathLike, *, append: bool = False, **options: Any) -> None:
        import wandb

        directory = Path(dir).absolute()
        id_file = directory / "run-id"
        earlier = id_file.read_text().strip() if append and id_file.exists() else ""
        run_id = earlier or secrets.token_hex(8)
        with replacing(id_file) as file:
            file.write(run_id.encode())
        options.setdefault("name", os.environ.get("WANDB_NAME") or directory.parent.name)
        try:
            self._run = wandb.init(
                id=run_id,
                resume="allow" if earlier else None,
                dir=directory.parent,  # the client adds "wandb"
                reinit="create_new",  # a run that the caller has opened is left alone
                settings=wandb.Settings(console="off"),
                **options,
            )
        except (wandb.Error, ValueError) as error:
            raise UsageError(
                f"Weights & Biases did not start: {str(error).rstrip('.')}. "
                "Check the wandb settings and `wandb login`, or set WANDB_MODE=offline."
            ) from error
        self._env_steps: float | None = None

    def writekvs(self, kvs: Mapping[str, Any]) -> None:
        row = {str(key): value if isinstance(value, str) else as_number(value) for key, value in kvs.items()}
        if (env_steps := as_number(kvs.get("env_steps"))) is not None:
            if self._env_steps is None:
                # The client's own step may only rise, so it would drop a resumed run's first rows.
                self._run.define_metric("*", step_metric="env_steps")
            self._env_steps = env_steps
        self._log({key: value for key, value in row.items() if value is not None})

    def write_config(self, config: Mapping[str, Any]) -> None:
        self._run.config.update(dict(config), allow_val_change=True)  # a resumed run may have a larger budget

    def write_image(self, name: str, image: Any) -> None:
        import wandb

        self._log({name: wandb.Image(image)})

    def close(self) -> None:
        self._run.finish(exit_code=int(sys.exception() is not None))

    def _log(self, row: dict[str, Any]) -> None:
        if row:
            self._run.log(row if self._env_steps is None else {"env_steps": self._env_steps} | row)
