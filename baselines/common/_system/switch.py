"""Whether `baselines.tf1` is on, and telling a script that needs it."""

import functools
import sys
from types import TracebackType

ADVICE = "Run the script as: python -m baselines.tf1 SCRIPT ARGS"
_SWITCH = "baselines.tf1._switch"


def is_on() -> bool:
    """Whether this process runs under the switch."""
    return _SWITCH in sys.modules


def began_here() -> bool:
    """Whether the switch was turned on in this process, and not in one that started it."""
    return is_on() and sys.modules[_SWITCH].began_here()


def add_advice(error: BaseException) -> None:
    """Add a note to an error that comes from using a name of TensorFlow 1 without the switch."""
    if not is_on() and _misses_version_1(error) and ADVICE not in "".join(getattr(error, "__notes__", ())):
        error.add_note(f"That name is TensorFlow 1's. {ADVICE}")


def _misses_version_1(error: BaseException) -> bool:
    if isinstance(error, ModuleNotFoundError):
        return error.name == "tensorflow.contrib"
    if not isinstance(error, AttributeError) or not error.name:
        return False
    package, *path = str(getattr(error.obj, "__name__", "")).replace("._api.v2", "").split(".")
    if package != "tensorflow" or package not in sys.modules:
        return False
    version_1 = functools.reduce(lambda part, name: getattr(part, name, None), path, sys.modules[package].compat.v1)
    return error.name == "contrib" or error.name in dir(version_1)


def advise_on_uncaught_errors() -> None:
    """Such a script mostly fails in its own code, where no function of ours could see it."""
    show = sys.excepthook

    def show_with_advice(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        add_advice(error)
        show(kind, error, trace)

    sys.excepthook = show_with_advice
