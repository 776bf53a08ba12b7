import pytest

from baselines.common import networks
from baselines.common.errors import UsageError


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
    networks.registered_names()  # the built-in ones must reach the real registry
    monkeypatch.setattr(networks, "_builders", dict(networks._builders))
    network = networks.register("scaling")(scaling)(4)
    assert (network.name, network.options, network(1)) == ("scaling", {"factor": 4}, 4)
    assert networks.build_network("scaling", {})(1) == 3


@pytest.mark.parametrize(
    ("network", "options", "message"),
    [
        ("mpl", {}, "Unknown network 'mpl'. Did you mean mlp"),
        (3, {}, "a name or a function"),
        ("mlp", {"width": 3}, "width"),
        (lambda: None, {}, "must return a function"),
    ],
)
def test_refusals(network, options, message):
    with pytest.raises(UsageError, match=message):
        networks.build_network(network, options)
