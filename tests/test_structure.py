"""How the source is laid out, beyond the layers that `make lint` checks."""

import graphlib

import grimp
import pytest

from tests.support.mpi import ROOT, launch


@pytest.fixture(scope="module")
def imports():
    """Every pair of importer and imported, also from inside functions and under TYPE_CHECKING."""
    graph = grimp.build_graph("baselines", cache_dir=None)
    return [(module, other) for module in graph.modules for other in graph.find_modules_directly_imported_by(module)]


def test_a_private_file_is_imported_only_from_its_own_package(imports):
    """Those that lie directly in common are hidden from users alone, and serve the whole library."""
    private = {".".join(path.relative_to(ROOT).with_suffix("").parts) for path in ROOT.glob("baselines/**/_*.py")}
    private = {name for name in private if name.rpartition(".")[0] != "baselines.common"}
    intrusions = [
        f"{module} -> {other}"
        for module, other in imports
        if other in private and not f"{module}.".startswith(other[: other.rindex(".") + 1])
    ]
    assert not intrusions, "\n".join(sorted(intrusions))


def test_no_files_import_each_other(imports):
    order = graphlib.TopologicalSorter()
    for module, other in imports:
        order.add(module, other)
    assert "baselines.common.errors" in list(order.static_order())  # a cycle raises an error that lists it


def test_importing_an_algorithm_loads_no_plotting():
    script = """
import sys
from baselines.common._resolution import BUILT_IN, find_algorithm

for name in BUILT_IN:
    find_algorithm(name)
print(*sys.modules)
"""
    finished = launch(0, "-c", script)
    loaded = finished.stdout.split()
    assert "baselines.ppo2.model" in loaded, finished.stderr
    assert not [name for name in loaded if "plot" in name and name.startswith(("baselines", "matplotlib"))]
