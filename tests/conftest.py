import ctypes.util
import functools
import gc
import os
import shutil
import sys
import tempfile
import traceback

import pytest

from tests.support import speed

# Debian's packages that some tests need, each with a library that it installs.
SYSTEM_LIBRARIES = {"libqt5gui5": "Qt5Gui", "libegl1": "EGL"}


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip the tests that train or start a program")


def pytest_configure(config):
    speed.prepare_process()
    if "PYTEST_XDIST_WORKER" not in os.environ:  # workers inherit the folder
        folder = tempfile.mkdtemp(prefix="xla-cache-")
        config.add_cleanup(lambda: shutil.rmtree(folder))
        speed.keep_compilations_in(folder)
    if config.getoption("quick"):
        skip_on_training_or_starting_a_program()


def skip_on_training_or_starting_a_program():
    from baselines.common.training import Training

    def on_event(event, arguments):
        if event == "subprocess.Popen":
            callers = (frame.f_globals["__name__"] for frame, _ in traceback.walk_stack(sys._getframe(1)))
            # Libraries start small programs of their own, to find fonts for example.
            caller = next(name for name in callers if name != "subprocess")
            if caller.startswith(("tests.", "baselines.")) and not caller.endswith("._guardians"):
                pytest.skip("starts a program")

    sys.addaudithook(on_event)
    Training.__init__ = functools.wraps(Training.__init__)(lambda *arguments, **options: pytest.skip("trains"))


def pytest_runtest_setup(item):
    for package in (mark.args[0] for mark in item.iter_markers("needs")):
        if not is_installed(package):
            # CI installs them, so there a skip would hide a test that no longer runs.
            (pytest.fail if os.environ.get("BASELINES_NO_SKIPS") else pytest.skip)(
                f"needs the system package {package}"
            )


@functools.cache
def is_installed(package):
    return bool(ctypes.util.find_library(SYSTEM_LIBRARIES[package]))


def pytest_collection_modifyitems(items):
    # Launches take longest. Begun last, one would keep a worker busy after the other has finished.
    items.sort(key=lambda item: not item.get_closest_marker("mpi"))


@pytest.fixture(autouse=True, scope="module")
def _spare_the_collector_what_is_imported():
    """Each full collection would walk all of TensorFlow's modules."""
    yield
    gc.collect()
    gc.freeze()
