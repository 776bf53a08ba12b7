"""What a network is, and how settings name one."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import TypeAlias

from baselines.common._system.imports import import_reference
from baselines.common.errors import UsageError, UsageTypeError, suggestion
from baselines.common.graph import callers_shapes
from baselines.common.graph.tensorflow import Tensor

NetworkFunction: TypeAlias = Callable[..., Tensor]
NetworkLike: TypeAlias = str | NetworkFunction | None
Builder: TypeAlias = Callable[..., NetworkFunction]

_builders: dict[str, Builder] = {}


@dataclasses.dataclass(frozen=True)
class Network:
    """A function that builds layers with `get_variable`.

    Without a state it is `build(x[rows, …]) -> latent[rows, …]`. With one it is
    `build(x[T, N, …], state[N, state_size], episode_start[T, N]) -> (latent[T, N, …], state)`.
    """

    build: NetworkFunction
    state_size: int = 0
    reads_images: bool = dataclasses.field(default=False, kw_only=True)  # so a stack of frames becomes channels
    # Set by `register`, so that a checkpoint can name this network.
    name: str | None = None
    options: Mapping[str, object] = dataclasses.field(default_factory=dict)

    def __call__(self, *arguments: Tensor) -> Tensor:
        with callers_shapes():
            return self.build(*arguments)


def register(name: str) -> Callable[[Builder], Callable[..., Network]]:
    """Make `builder(**options) -> network` available as `network=name`, with its options as settings."""

    def decorate(builder: Builder) -> Callable[..., Network]:
        @functools.wraps(builder)
        def build(*arguments: object, **options: object) -> Network:
            network = _as_network(builder(*arguments, **options))
            options = dict(zip(inspect.signature(builder).parameters, arguments, strict=False)) | options
            return dataclasses.replace(network, name=name, options=options)

        _builders[name] = build
        return build

    return decorate


def registered_names() -> list[str]:
    """The names that `network=` takes."""
    return sorted(_builders)


def values_without_import() -> list[str | None]:
    """What a network's setting can be without naming a user's module."""
    return [None, "shared", "copy", *registered_names()]


def get_network_builder(name: NetworkLike) -> Builder:
    """The builder for a registered name, a `module:function`, a builder, or a network itself."""
    if isinstance(name, str) and ":" in name:
        name = import_reference(name, "the network")
    if isinstance(name, str):
        if name not in registered_names():
            theirs = {"MlpPolicy": "mlp", "CnnPolicy": "cnn", "MultiInputPolicy": "mlp", "MlpLstmPolicy": "lstm"}
            raise UsageError(
                f"Unknown network {name!r}.{suggestion(theirs.get(name, name), _builders)} "
                f"Choose from {', '.join(registered_names())}, or name your own as module:function."
            )
        return _builders[name]
    if not callable(name):
        raise UsageTypeError(f"A network is a name or a function, not {name!r}.")
    return (lambda: name) if _takes_input(name) else name


def network_options(network: NetworkLike) -> tuple[dict[str, object], bool]:
    """A network's options with their defaults, and whether it also takes options that it does not name."""
    parameters = inspect.signature(get_network_builder(network)).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    return defaults, any(each.kind is each.VAR_KEYWORD for each in parameters)


def build_network(network: NetworkLike, options: Mapping[str, object]) -> Network:
    """Call the builder of `network` with these options. That makes no graph yet."""
    builder = get_network_builder(network)
    try:
        inspect.signature(builder).bind(**options)
    except TypeError as error:
        raise UsageTypeError(f"Cannot build the network {network!r}: {error}.") from None
    return _as_network(builder(**options))


def _takes_input(function: NetworkFunction) -> bool:
    """Whether this is a network, which needs its input as an argument, and not a builder, which needs none."""
    return isinstance(function, Network) or any(
        each.default is each.empty and each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        for each in inspect.signature(function).parameters.values()
    )


def _as_network(built: object) -> Network:
    if not callable(built):
        raise UsageTypeError(f"A network builder must return a function of the observations, not {built!r}.")
    return built if isinstance(built, Network) else Network(built)
