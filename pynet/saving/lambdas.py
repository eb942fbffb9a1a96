"""Functions that have no name to be loaded by, stored as the operations that they apply."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np

from pynet import _tree, config
from pynet._typing import Nested, Shape
from pynet.data.ports import Ports, fits
from pynet.ir import tracing
from pynet.ir.calls import Call
from pynet.ir.dispatch import OPERATIONS, snapshot
from pynet.ir.leaves import Variable, as_tensor, constant, placeholder
from pynet.ir.tensor import Tensor
from pynet.layers.core import Lambda
from pynet.models import Model, description
from pynet.models.network import Network
from pynet.random import SeedGenerator

_Variant = dict[str, Any]
_ADVICE = "Define it with def and pass it in custom_objects when loading, or make it a layer."


class StoredFunction(config.Configurable):
    """What a function did with each kind of arguments that its model gave it."""

    def __init__(self, variants: list[_Variant]) -> None:
        self.variants = variants

    def __call__(self, inputs: Nested, training: bool = False, **arguments: Any) -> Nested:
        """Apply the operations that the function applied to such arguments."""
        tensors = Ports(_tree.map_leaves(as_tensor, inputs), "input").tensors
        for variant in self.variants:
            shapes = [(None, *x["shape"]) for x in variant["network"]["input_layers"]]
            suits = len(shapes) == len(tensors) and all(
                map(fits, [x.shape for x in tensors], shapes)
            )
            if (
                suits
                and variant["training"] in (None, training)
                and variant["arguments"] == _text(arguments)
            ):
                return description.run(variant["network"], tensors, _carry_out)
        raise ValueError(
            "its function was loaded from a file, and was not saved for such shapes or arguments"
        )


def _text(arguments: Mapping[str, Any]) -> str:
    return repr(config.serialize(dict(arguments)))


def _carry_out(step: dict[str, Any], args: Any, kwargs: dict[str, Any]) -> Nested:
    if step.keys().isdisjoint({"op", "constant"}):
        raise ValueError("a stored function can only apply operations")
    # A size that was a tensor when it was stored may be known by now.
    results = description.carry_out(step, args, kwargs)
    return _tree.map_leaves(lambda x: x if isinstance(x, Tensor) else constant(x), results)


class _Listener(tracing.Trace):
    """A trace that notes each call of a function without a name."""

    def __init__(self, training: bool, generator: Any) -> None:
        super().__init__(training, generator)
        self.heard: list[tuple[Callable[..., Any], Nested, dict[str, Any]]] = []

    def call_users(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        called, given = function, kwargs
        if isinstance(layer := getattr(function, "__self__", None), Lambda):
            called, given = layer.function, layer.arguments | kwargs
        if function != getattr(layer, "call", None) and _is_nameless(called) and len(args) == 1:
            self.heard.append((called, args[0], given))
        return super().call_users(function, args, kwargs)


class _Recorder(tracing.Trace):
    """A trace in which each operation leaves its call on its results, as it does outside one."""

    def __init__(self, generator: Any) -> None:
        super().__init__(generator=generator)
        self.transcript = ()
        self._operations = {public.operation.build: public for public in OPERATIONS.values()}

    def apply(self, function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        if function not in self._operations:
            raise ValueError(
                "a lambda that calls a layer or assigns cannot be stored, nor one with ops.scan, "
                f"fori_loop or cond. {_ADVICE}"
            )
        self.transcript = None
        try:
            results = function(*args, **kwargs)
        finally:
            self.transcript = ()
        given = _tree.map_leaves(snapshot, (args, kwargs))
        return Call(self._operations[function], *given).mark(results)


def _is_nameless(thing: Any) -> bool:
    has_config = isinstance(thing, config.Configurable)
    return (
        callable(thing) and not has_config and getattr(thing, "__name__", "<lambda>") == "<lambda>"
    )


def stand_ins(model: Model) -> dict[int, StoredFunction]:
    """Return, by their ids, what a file holds for the lambdas that a model's layers call."""
    layers = list(model.walk())
    if not model.built or not any(
        _is_nameless(x) for layer in layers for x in vars(layer).values()
    ):
        return {}
    found: dict[int, list[_Variant]] = {}
    for training in False, True:
        with _Listener(training, model._tracer.generator) as listener:
            model(model._tracer.placeholders().structure)
        for function, inputs, arguments in listener.heard:
            variant = _variant(function, inputs, arguments, model._tracer.generator)
            if variant not in (variants := found.setdefault(id(function), [])):
                variants.append(variant)
    return {key: StoredFunction(variants) for key, variants in found.items()}


def _agree(function: Callable[[Nested], Nested], network: dict[str, Any], inputs: Nested) -> bool:
    """Say whether both give the same for random data, or the function cannot take such inputs."""
    tensors, rng = Ports(inputs, "input").tensors, np.random.default_rng(0)
    feeds = {x: rng.uniform(0.5, 3, cast(Any, x.shape)).astype(x.dtype) for x in tensors}

    def results(build: Callable[[], Nested]) -> list[Any] | None:
        try:
            with tracing.Trace(generator=SeedGenerator(0)):
                outputs = Ports(_tree.map_leaves(as_tensor, build()), "output").tensors
            return [x.eval(feeds) for x in outputs]
        except (ValueError, TypeError, IndexError):
            return None

    ours = results(lambda: function(_tree.copy(inputs)))
    stored = results(lambda: description.run(network, tensors, _carry_out))
    return ours is None or (
        stored is not None
        and all(
            a.shape == b.shape and np.allclose(a, b, equal_nan=True)
            for a, b in zip(ours, stored, strict=True)
        )
    )


def _variant(function: Any, inputs: Nested, arguments: dict[str, Any], generator: Any) -> _Variant:
    def traced(shape_of: Callable[[Tensor], Any]) -> dict[str, Any]:
        given = _tree.map_leaves(lambda x: placeholder(shape_of(x), x.dtype), inputs)
        with _Recorder(generator):
            outputs = _tree.map_leaves(as_tensor, function(_tree.copy(given), **arguments))
        network = Network(Ports(given, "input"), Ports(outputs, "output"))
        if any(isinstance(x, Variable) for x in network.nodes):
            raise ValueError(f"a lambda that reads a variable cannot be stored. {_ADVICE}")
        described = description.describe(network)
        if any("generator" in step for step in described["steps"]):
            raise ValueError(f"a lambda that has a SeedGenerator cannot be stored. {_ADVICE}")
        return described

    def serves(network: dict[str, Any], shape_of: Callable[[Tensor], Shape]) -> bool:
        """Say whether a network gives the function's results, whatever its free sizes are."""

        def sized(size: int) -> Nested:
            return _tree.map_leaves(
                lambda x: placeholder([n or size for n in shape_of(x)], x.dtype), inputs
            )

        return all(_agree(lambda x: function(x, **arguments), network, sized(n)) for n in (1, 2, 5))

    network = traced(lambda x: x.shape)
    if any(None in x.shape[1:] for x in _tree.flatten(inputs)) and not serves(
        network, lambda x: x.shape
    ):
        raise ValueError(f"a lambda that reads a size which varies must use ops.shape. {_ADVICE}")
    with contextlib.suppress(Exception):  # if it does the same without the sizes, it serves any
        general = traced(lambda x: [None] * x.ndim)
        if general["steps"] == network["steps"] and serves(general, lambda x: (None,) * x.ndim):
            network = general
    others = {name: value for name, value in arguments.items() if name != "training"}
    return {"network": network, "training": arguments.get("training"), "arguments": _text(others)}
