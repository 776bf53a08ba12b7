"""The `baselines` command, which lists the other commands and runs one."""

import argparse
import os
import sys

from baselines import __version__

COMMANDS = {
    "run": "train an agent",
    "check": "try an environment before training on it",
    "evaluate": "score a saved model, or film it",
    "record": "save the steps of a model, a rule or random play",
    "export": "write a policy as ONNX or as a SavedModel",
    "results_plotter": "draw learning curves",
    "sweep": "train over a grid of seeds and settings",
    "tune": "search for good settings",
    "compare": "compare experiments in tables and figures",
    "tf1": "run an old project whose own code is TensorFlow 1",
    "demo": "solve CartPole, to see that the install works",
}


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="baselines",
        description="\n".join(["commands:", *(f"  {name:17}{purpose}" for name, purpose in COMMANDS.items())]),
        epilog="`baselines COMMAND` is the same as `python -m baselines.COMMAND`. Add --help for its flags.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", nargs="?", choices=COMMANDS, metavar="COMMAND", help="one of those above")
    parser.add_argument("--version", action="version", version=__version__)
    if (command := parser.parse_args(sys.argv[1:2]).command) is None:
        parser.print_help()
        return
    # `python -m` also puts the working directory on the path, where users keep their environments.
    os.execv(sys.executable, [sys.executable, "-m", f"baselines.{command}", *sys.argv[2:]])


if __name__ == "__main__":
    main()
