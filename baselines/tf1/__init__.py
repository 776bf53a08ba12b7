"""TF1 mode: gives the user's modules, and no others, TensorFlow 1 when they import `tensorflow`.

Importing this turns it on, also in child processes. So does `python -m baselines.tf1 train.py`.
It loads only the standard library, since scripts set OMP_NUM_THREADS and the like before imports.
"""

import builtins
import functools
import importlib
import importlib.util
import os
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

PACKAGES = "BASELINES_TF1_PACKAGES"  # installed packages that count as the user's
FIRST_PROCESS = os.environ.setdefault("BASELINES_TF1_PROCESS", str(os.getpid()))  # which child processes inherit
_STARTUP = str(Path(__file__).with_name("_startup"))
_usual_import = builtins.__import__


def _turn_on() -> None:
    """TensorFlow itself is not imported until something asks for it, so workers stay light."""
    builtins.__import__ = _import  # type: ignore[assignment]
    if importlib.util.find_spec("tf_keras"):  # or TensorFlow could then load no Keras at all
        os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
    if _STARTUP not in (paths := os.environ.get("PYTHONPATH", "")).split(os.pathsep):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_STARTUP, paths]))


def _import(
    name: str,
    globals: Mapping[str, Any] | None = None,
    locals: Mapping[str, Any] | None = None,
    fromlist: Sequence[str] = (),
    level: int = 0,
) -> Any:
    if level or name.partition(".")[0] != "tensorflow" or not _is_users(globals or {}):
        return _usual_import(name, globals, locals, fromlist, level)
    version_1 = importlib.import_module("baselines.tf1._tensorflow")
    path = name.split(".")[1:]
    try:
        found = functools.reduce(getattr, path, version_1)
    except AttributeError:  # such as tensorflow.python, which is the same in both versions
        found = _usual_import(name, globals, locals, fromlist, level)
    return found if fromlist else version_1


def _is_users(module: Mapping[str, Any]) -> bool:
    """Installed libraries expect TensorFlow 2, so only code from elsewhere is the user's."""
    package = str(module.get("__name__", "")).partition(".")[0]
    if package and package in ("__main__", "__mp_main__", *os.environ.get(PACKAGES, "").split(",")):
        return True
    if package in ("", "baselines") or not module.get("__file__"):
        return False
    folders = Path(module["__file__"]).resolve().parents
    is_installed = any(folder.name in ("site-packages", "dist-packages") for folder in folders)
    return not is_installed and not _library_folders().intersection(folders)


@functools.cache
def _library_folders() -> set[Path]:
    """TensorFlow's own folder counts, for clusters that put their libraries on PYTHONPATH."""
    tensorflow = importlib.util.find_spec("tensorflow")
    packages = [Path(tensorflow.origin).parent] if tensorflow and tensorflow.origin else []
    packages += [packages[0].with_name(name) for name in ("keras", "tf_keras", "tf_slim", "tensorboard") if packages]
    return {folder.resolve() for folder in (*packages, Path(sysconfig.get_path("stdlib")))}


_turn_on()
