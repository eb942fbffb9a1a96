"""What layers add to the loss: the terms of their latest calls, and their weights' penalties."""

from typing import Any

from pynet import ops
from pynet.graph.jit import run_on_arrays
from pynet.ir import tracing
from pynet.ir.leaves import as_tensor
from pynet.ir.tensor import Tensor
from pynet.ir.tracing import AddedLoss


def forget_losses(layer: Any, added: list[AddedLoss] | None) -> None:
    """Before a layer is called by no other, drop what it and those inside it have added."""
    if added:
        parts = set(layer.walk())
        added[:] = [loss for loss in added if parts.isdisjoint(loss.layers)]


def keep_losses(layer: Any, added: list[AddedLoss]) -> None:
    """After a call on arrays, leave its terms with the layers that have added them."""
    forget_losses(layer, layer._added_losses)
    for owner in {owner for loss in added for owner in loss.layers}:
        owner._added_losses = added


def losses_of(layer: Any) -> list[Any]:
    """See `Layer.losses`."""
    parts = list(layer.walk())
    if (trace := tracing.current()) is not None:
        terms = [loss.value for loss in trace.latest_losses if not loss.layers.isdisjoint(parts)]
        return terms + _penalties(layer)
    added = {id(x): x.value for part in parts for x in part._added_losses or () if part in x.layers}
    if not any(weight.regularizer for weight in layer.trainable_weights):
        return list(added.values())
    return [*added.values(), *run_on_arrays(layer, _penalties)]


def _penalties(layer: Any) -> list[Tensor]:
    if trace := tracing.current():
        trace.depend_on(layer._parts())
    penalized = [weight for weight in layer.trainable_weights if weight.regularizer]
    return [ops.sum(as_tensor(tracing.call(x.regularizer, x))) for x in penalized]
