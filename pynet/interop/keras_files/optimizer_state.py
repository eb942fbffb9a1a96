"""An optimizer's state as Keras lists it: the number of steps, the rate, and then the slots."""

from collections.abc import Sequence

import numpy as np

from pynet import optimizers
from pynet.graph import Variable
from pynet.interop.keras_files.hdf5 import Group, Store
from pynet.interop.keras_files.weights import OPTIMIZER
from pynet.models import Model
from pynet.optimizers.base import ACCUMULATED, AVERAGE

_PRODUCT = "momentum_product"  # Nadam's: pynet has one for each weight, and Keras one in all


def _rounds(optimizer: optimizers.Optimizer) -> list[list[str]] | None:
    """Return the slots that each pass over the weights lists, or None for a user's optimizer."""
    if type(optimizer).__module__ != optimizers.SGD.__module__:
        return None
    match optimizer:
        case optimizers.SGD():
            return [["velocity"] if optimizer.momentum else []]
        case optimizers.Adam():
            return [["mean", "square"], ["peak"] if optimizer.amsgrad else []]
        case optimizers.RMSprop():
            velocity = ["velocity"] if optimizer.momentum else []
            return [["square"], velocity, ["mean"] if optimizer.centered else []]
        case optimizers.Adamax():
            return [["mean", "peak"]]
        case optimizers.Nadam() | optimizers.Lamb():
            return [["mean", "square"]]
        case optimizers.Lion():
            return [["mean"]]
        case optimizers.Adagrad():
            return [["squares"]]
        case optimizers.Adadelta():
            return [["square", "moves"]]
    return None


def refuse_own(optimizer: optimizers.Optimizer) -> None:
    """Raise for a user's optimizer, whose slots have no order that Keras would know."""
    if _rounds(optimizer) is None:
        raise ValueError(
            f"a .keras file cannot hold the state of your own {type(optimizer).__name__}. Use a "
            ".pynet file, or include_optimizer=False."
        )


def _slots(
    optimizer: optimizers.Optimizer, weights: Sequence[Variable]
) -> list[tuple[Variable, str]]:
    rounds = [
        [AVERAGE] if optimizer.use_ema else [],
        [ACCUMULATED] if optimizer.gradient_accumulation_steps else [],
        *(_rounds(optimizer) or []),
    ]
    return [(weight, name) for names in rounds for weight in weights for name in names]


def groups(model: Model, weights: Sequence[Variable]) -> dict[str, Group]:
    """Return the state of a model's optimizer for its trainable weights, to be written."""
    optimizer, state = model.optimizer, model._compiled().state
    arrays = [state.iterations.numpy()]
    if not callable(optimizer._rate):
        arrays.append(state.rate.numpy())
    squares = getattr(optimizer, "initial_accumulator_value", 0)
    for weight, name in _slots(optimizer, weights):
        slot = state.slots.get((weight, name))
        initial = {AVERAGE: weight.array, "squares": squares}.get(name, 0)
        arrays.append(np.full_like(weight.array, initial) if slot is None else slot.array)
    if isinstance(optimizer, optimizers.Nadam):
        products = [slot.array for (_, name), slot in state.slots.items() if name == _PRODUCT]
        arrays.append(min(products, default=np.ones(())))
    return {OPTIMIZER: Group(optimizer.name, arrays)}


def restore(model: Model, weights: Sequence[Variable], store: Store) -> None:
    """Give the optimizer the saved state, if there is any."""
    optimizer, saved = model.optimizer, store.datasets.get(OPTIMIZER)
    if not saved or not saved[0][()]:
        return
    rounds = _rounds(optimizer)
    slots, arrays = _slots(optimizer, weights), saved[1 if callable(optimizer._rate) else 2 :]
    scalars = [()] if isinstance(optimizer, optimizers.Nadam) else []
    if rounds is None or [x.shape for x in arrays] != [x.shape for x, _ in slots] + scalars:
        raise ValueError(
            f"the saved state of {type(optimizer).__name__} doesn't suit this optimizer and the "
            "trainable weights (compile=False loads the model without it)"
        )
    optimizer._state.iterations.assign(saved[0][()])
    for (weight, name), array in zip(slots, arrays, strict=False):
        optimizer.slot(weight, name).assign(array[()])
    for weight in weights if scalars else ():
        optimizer.slot(weight, _PRODUCT, shape=()).assign(arrays[-1][()])
