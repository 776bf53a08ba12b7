import os

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

from baselines.common.errors import UsageError
from baselines.common.graph.engine import Engine, Resident, choose_gpu, stateful_function
from baselines.common.graph.tensorflow import tf


@pytest.fixture(params=["precompiled", "public"])
def engine(request):
    engine = Engine()
    # Each route is tested with the other one gone.
    setattr(engine.session, "run" if request.param == "precompiled" else "_make_callable_from_options", None)
    yield engine
    engine.close()


def aligned_ones(size):
    """TensorFlow borrows, and does not copy, an array that starts on a 64-byte boundary."""
    memory = np.ones(size + 16, np.float32)
    return memory[-memory.ctypes.data % 64 // 4 :][:size]


@pytest.mark.parametrize("xla", [False, True])
def test_comparisons_are_of_values_in_our_graphs_alone(engine, xla):
    x = np.int32([0, 1, 2])
    found = engine.function(lambda x: (x == 1, x != 1, np.int32([0, 0, 2]) == x), xla=xla)(x)
    assert_array_equal(found, [x == 1, x != 1, x == [0, 0, 2]])
    with tf.Graph().as_default():
        assert (tf.constant(1) == 1) is False


@pytest.mark.parametrize("xla", [False, True])
def test_trees_go_in_and_come_out(engine, xla):
    function = engine.function(lambda x, unused, scale: {"same": (x["a"], x["a"], None), "y": x["a"] * scale}, xla=xla)
    strided = np.arange(6, dtype=np.float32).reshape(2, 3).T
    result = function({"a": strided, "b": None}, np.zeros(2, np.uint8), np.float32(2))
    assert_array_equal(result["y"], 2 * strided, strict=True)
    assert_array_equal(result["same"][:2], [strided, strided])
    assert result["same"][2] is None


@pytest.mark.parametrize(("any_rows", "expected"), [(False, [[2], [3]]), (True, [[None]])])
def test_each_shape_is_traced_once(engine, any_rows, expected):
    traced = []

    def build(x):
        traced.append(x.shape.as_list())
        return tf.reduce_sum(x)

    function = engine.function(build, any_rows=any_rows)
    assert [function(np.ones(rows)) for rows in (2, 3, 2)] == [2, 3, 2]
    assert traced == expected


def test_variables_change_only_when_assigned(engine):
    values = aligned_ones(64)
    resident = Resident(engine, {"a": values})
    read = engine.function(lambda: resident.read()["a"] + 0)
    values[:] = 5
    assert_array_equal(read(), 1)
    resident.restore({"a": values})
    assert_array_equal(read(), 5)


def test_a_closed_engine_says_so(engine):
    function = engine.function(tf.square)
    function(np.ones(1))
    engine.close()
    with pytest.raises(UsageError, match="closed"):
        function(np.ones(1))


def test_random_operations_follow_the_engines_seed():
    first, again, other = (Engine(seed=seed).function(lambda: tf.random.normal([]))() for seed in (0, 0, 1))
    assert first == again != other


def test_each_engine_has_the_threads_that_it_asks_for():
    """By default, TensorFlow's first session sizes one pool for all later ones."""
    first, before = Engine(), {thread.id for thread in psutil.Process().threads()}
    second = Engine(threads=5)
    assert len({thread.id for thread in psutil.Process().threads()} - before) >= 5
    first.close()
    second.close()


def test_global_state_is_untouched(engine):
    default_graph = tf.compat.v1.get_default_graph()
    before = (default_graph.version, default_graph.seed, os.environ.get("XLA_FLAGS"))
    resident = Resident(engine, np.ones(2))
    assert_array_equal(engine.function(lambda x: x + resident.read(), xla=True)(np.ones(2)), 2)
    assert tf.executing_eagerly()
    assert tf.compat.v1.get_default_session() is None
    assert (default_graph.version, default_graph.seed, os.environ.get("XLA_FLAGS")) == before


def test_a_read_only_view_of_memory_that_can_change_is_copied(engine):
    values = aligned_ones(64)
    view = values[:]
    view.setflags(write=False)
    resident = Resident(engine, view)
    values[:] = 5
    assert_array_equal(engine.function(lambda: resident.read() + 0)(), 1)


def test_xla_compiles_a_sum_of_large_tensors():
    """Grappler's memory pass used to rewrite it."""

    def build(x):
        return tf.reduce_sum(tf.add_n([tf.sin(x), tf.cos(x), tf.exp(x)]))

    assert Engine().function(lambda: build(tf.zeros([2**24]) * tf.random.uniform([])), xla=True)() == 2**25


def test_what_a_compiled_step_reads_is_no_int32_variable():
    resident = Resident(engine := Engine(), {"rows": np.int32([1, 2])})

    stateful_function(engine, [resident], lambda state: ([{"rows": state[0]["rows"] + 1}], None), xla=True)()
    assert_array_equal(resident.state()["rows"], np.int32([2, 3]), strict=True)
    assert [each.get_attr("dtype") for each in engine.graph.get_operations() if each.type == "VarHandleOp"] == [
        tf.int64
    ]


@pytest.mark.parametrize(
    ("device", "has_convolutions", "ranks", "chosen", "left_visible"),
    [
        ("cpu", True, 1, None, []),
        ("auto", False, 1, None, ["a", "b"]),  # which a later model with convolutions will want
        ("auto", False, 2, None, ["b"]),
        ("auto", True, 2, 0, ["b"]),
        ("gpu", False, 1, 0, ["a", "b"]),
    ],
)
def test_a_rank_sees_only_the_gpus_that_it_may_use(monkeypatch, device, has_convolutions, ranks, chosen, left_visible):
    shown = [["a", "b"]]
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda kind: shown[-1])
    monkeypatch.setattr(tf.config, "set_visible_devices", lambda devices, kind: shown.append(devices))
    assert choose_gpu(device, has_convolutions, ranks - 1, ranks) == chosen
    assert shown[-1] == left_visible and os.environ["TF_FORCE_GPU_ALLOW_GROWTH"] == "true"
