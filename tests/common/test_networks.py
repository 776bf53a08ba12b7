import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from baselines import ppo2
from baselines.common import models as networks
from baselines.common.errors import UsageError
from baselines.common.spaces import Spaces


def doubling(x):
    return 2 * x


def scaling(factor=3):
    return lambda x: factor * x


def test_a_network_or_its_builder_is_accepted():
    assert networks.build_network(doubling, {})(1) == 2
    assert networks.build_network(scaling, {"factor": 5})(1) == 5
    assert networks.build_network("operator:neg", {})(1) == -1
    assert networks.network_options(scaling) == ({"factor": 3}, False)


def test_a_registered_network_knows_its_name_and_options(monkeypatch):
    monkeypatch.setattr(networks, "_builders", dict(networks._builders))
    network = networks.register("scaling")(scaling)(4)
    assert (network.name, network.options, network(1)) == ("scaling", {"factor": 4}, 4)
    assert networks.build_network("scaling", {})(1) == 3


@pytest.mark.parametrize(
    ("network", "options", "message"),
    [
        ("mpl", {}, "Unknown network 'mpl'. Did you mean mlp"),
        (3, {}, "a name, a function or a Keras layer"),
        (lambda: None, {}, "must return a function"),
    ],
)
def test_refusals(network, options, message):
    with pytest.raises(UsageError, match=message):
        networks.build_network(network, options)


@pytest.mark.parametrize("network", ["cnn_small", "cnn_lstm"])
def test_convolutions_never_get_a_single_row_and_it_changes_no_answer(network):
    model = ppo2.Model(Spaces(Box(0, 255, (36, 36, 1), np.uint8), Discrete(2)), ppo2.Config(network=network))
    frames = np.random.default_rng(0).integers(256, size=(3, 36, 36, 1), dtype=np.uint8)
    np.testing.assert_allclose(model.value(frames[:1]), model.value(frames)[:1], atol=1e-5)
    graph = model.engine.graph
    convolution = next(operation for operation in graph.get_operations() if operation.type == "Conv2D")
    feed = next(
        each.outputs[0]
        for each in graph.get_operations()
        if each.type == "Placeholder" and each.outputs[0].dtype == "uint8"
    )
    assert len(model.engine.session.run(convolution.inputs[0], {feed: frames[:1]})) == 2
