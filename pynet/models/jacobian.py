"""The derivatives of a model's outputs by its inputs, row by row."""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from pynet import _tree, graph, ops
from pynet._typing import Nested
from pynet.compiler import Computation
from pynet.graph.autodiff import backpropagate, check_differentiable
from pynet.ir import dtypes
from pynet.ir.tensor import Tensor, in_order
from pynet.ops.lookup import Take
from pynet.ops.shaping import Size
from pynet.training.forward import Forward, Tracer
from pynet.training.predict import run_rows

_gradients: WeakKeyDictionary[Forward, tuple[list[int], Computation]] = WeakKeyDictionary()


def jacobian(tracer: Tracer, x: Any) -> Nested:
    """Return, for each input, the derivatives of each row's outputs by that row.

    An input of indices has none, and gets None.
    """
    inputs, traced = tracer.inputs(x, "jacobian: x")
    forward = traced.value
    output = forward.only_output("jacobian")
    if forward not in _gradients:
        _gradients[forward] = _gradients_of(output, forward.inputs, tracer.device)
    numbers, computation = _gradients[forward]
    shape: Any = output.shape[1:]
    results = {
        number: np.empty((inputs.rows, *shape, *field.array.shape[1:]), field.dtype)
        for number, field in enumerate(inputs.fields)
        if number in numbers
    }
    for index in np.ndindex(shape):
        seed = np.zeros(shape, output.dtype)
        seed[index] = 1
        # A model that mixes rows gets them one at a time, so that none affects another.
        gradients = run_rows(computation, inputs.fields, (seed,), batch_size=1, verbose=0)
        for result, gradient in zip(results.values(), gradients, strict=True):
            result[:, *index] = gradient
    return _tree.unflatten(inputs.outline, map(results.get, range(len(inputs.fields))))


def _gradients_of(
    output: Tensor, inputs: list[Tensor], device: str
) -> tuple[list[int], Computation]:
    """Return the inputs that have derivatives, and those of the output's product with a seed.

    The seed is the last feed.
    """
    check_differentiable("jacobian", [output])
    seed = graph.placeholder(output.shape[1:], output.dtype)
    floats = [x for x in inputs if x.dtype in dtypes.FLOATS]
    found = backpropagate(output, ops.broadcast_to(seed, ops.shape(output)), floats)
    lookups = [node.inputs[1] for node in in_order([output]) if isinstance(node.op, Take)]
    indices = set(in_order(lookups, lambda x: () if isinstance(x.op, Size) else x.inputs))
    gradients = {
        x: ops.zeros_like(x) if g is None else g
        for x, g in zip(floats, found, strict=True)
        if g is not None or x not in indices
    }
    if not gradients:
        raise TypeError(
            "jacobian: the inputs are integers or indices, which have no derivatives. Behind an "
            "Embedding, make a Model that starts at its output."
        )
    numbers = [number for number, x in enumerate(inputs) if x in gradients]
    return numbers, Computation(
        [*inputs, seed], list(gradients.values()), finite=inputs, device=device
    )
