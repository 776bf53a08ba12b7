"""Train any algorithm: python -m baselines.run --alg=ppo2 --env=Hopper-v5. See --help."""

from collections.abc import Sequence
from typing import Any

from baselines._commands.train import train_from_command_line
from baselines.common._old_names import old_names

__getattr__ = old_names(__name__)


def main(argv: Sequence[str] | None = None) -> Any:
    """Train as the flags say, and return the model. Like `sys.argv`, `argv` may start with the program's name."""
    if argv and not argv[0].startswith("-"):
        argv = argv[1:]
    return train_from_command_line(argv, alg="ppo2", env="Reacher-v5")


if __name__ == "__main__":
    main()
