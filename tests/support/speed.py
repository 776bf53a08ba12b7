"""What spares a test process work, without changing what it computes."""

import functools
import gc
import hashlib
import os

from baselines.common.graph.engine import Engine


def keep_compilations_in(folder):
    """Turn on TensorFlow's persistent XLA cache, for child processes too. It must come before the first model."""
    flags = os.environ.get("TF_XLA_FLAGS", "")
    os.environ["TF_XLA_FLAGS"] = f"{flags} --tf_xla_persistent_cache_directory={folder}".strip()


def prepare_process():
    gc.set_threshold(100_000)  # a graph is many small objects that all stay alive while it is built
    start_engine = Engine.__init__

    @functools.wraps(start_engine)
    def start_prepared_engine(*arguments, **options):
        _prepare_tensorflow()  # only now, since many tests need none
        start_engine(*arguments, **options)

    Engine.__init__ = start_prepared_engine


@functools.cache
def _prepare_tensorflow():
    """Name each function by its content, because TensorFlow numbers them and the XLA cache's key includes names.

    The key also includes the whole computation, so a test never gets code that was compiled for another one.
    """
    from baselines.common.graph.tensorflow import tf

    tf.executing_eagerly()  # the library's own import comes first, since it sets TensorFlow's variables
    from tensorflow.python.eager.polymorphic_function import atomic_function
    from tensorflow.python.ops import control_flow_util_v2

    make_function = atomic_function.from_func_graph

    def make_named_function(name, graph, attributes, *arguments, **options):
        definition, ends = graph.as_graph_def(), sorted(operation.name for operation in graph.control_outputs)
        for node in definition.node:  # what must run first comes out of a set, in any order
            node.input.sort(key=lambda source: source if source.startswith("^") else "")
        digest = hashlib.sha256(repr((attributes, graph.inputs, graph.outputs, ends)).encode())
        digest.update(definition.SerializeToString(deterministic=True))
        graph.name = f"function_{digest.hexdigest()[:32]}"
        return make_function(graph.name, graph, attributes, *arguments, **options)

    atomic_function.from_func_graph = make_named_function
    # A loop's provisional name gets into the names of its placeholders.
    control_flow_util_v2.unique_fn_name = lambda scope, name: f"{scope}{name}".replace("/", "_")
