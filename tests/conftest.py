import functools
import gc
import os
import shutil
import sys
import tempfile
import traceback

import pytest

from tests.support import speed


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
            if caller.startswith(("tests.", "baselines.")) and not caller.endswith(".guardians"):
                pytest.skip("starts a program")

    sys.addaudithook(on_event)
    Training.__init__ = functools.wraps(Training.__init__)(lambda *arguments, **options: pytest.skip("trains"))


def pytest_collection_modifyitems(items):
    # Launches take longest. Begun last, one would keep a worker busy after the other has finished.
    items.sort(key=lambda item: not item.get_closest_marker("mpi"))


@pytest.fixture(autouse=True, scope="module")
def _spare_the_collector_what_is_imported():
    """Each full collection would walk all of TensorFlow's modules."""
    yield
    gc.collect()
    gc.freeze()
