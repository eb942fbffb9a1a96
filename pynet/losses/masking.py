"""Users' own losses that leave out some labels."""

import functools
from collections.abc import Callable

import numpy as np

from pynet import ops
from pynet._typing import Shape
from pynet.graph.autodiff import backpropagate
from pynet.ir import tracing
from pynet.ir.leaves import placeholder
from pynet.ir.rewriting import between, substitute
from pynet.ir.tensor import Tensor
from pynet.losses.labels import are_valid
from pynet.losses.meaning import is_same_but_for_shape
from pynet.losses.targets import Targets
from pynet.ops.probability import SoftmaxCrossEntropy
from pynet.random import SeedGenerator

_ROWS = 4


def tolerating_any_label(values: Tensor, y_true: Tensor, y_pred: Tensor) -> Tensor:
    """Let a cross-entropy take labels that name no class for class 0, since they will be masked."""
    changes = {}
    for node in between({y_true, y_pred}, [values]):
        if isinstance(node.op, SoftmaxCrossEntropy) and is_same_but_for_shape(
            node.inputs[1], y_true
        ):
            logits, labels = node.inputs
            valid = are_valid(ops, labels, Targets.CLASS_NUMBERS, ops.shape(logits)[-1])
            changes[node] = node.op(logits, ops.where(valid, labels, 0))
    return substitute([values], changes)[0] if changes else values


def probe_of(
    values_of: Callable[[Tensor, Tensor], Tensor], y_true: Shape, y_pred: Shape, dtype: str
) -> Callable[[float], bool]:
    """Return a test of whether a loss leaves out a label: its prediction then gets no gradient."""

    @functools.cache
    def leaves_out(label: float) -> bool:
        true, predicted = (placeholder(shape, dtype) for shape in (y_true, y_pred))
        sizes = [[size or _ROWS for size in shape] for shape in (y_true, y_pred)]
        labels = np.resize([0.0, 1.0], sizes[0])
        labels[0] = label
        scores = np.random.default_rng(0).uniform(0.2, 0.8, sizes[1])
        try:
            with tracing.Trace(generator=SeedGenerator(0)):
                total = ops.sum(tolerating_any_label(values_of(true, predicted), true, predicted))
                (slope,) = backpropagate(total, ops.ones_like(total), [predicted])
            with tracing.Untraced():
                return (
                    slope is not None and not slope.eval({true: labels, predicted: scores})[0].any()
                )
        except (ValueError, TypeError, IndexError):
            return False

    return leaves_out
