"""Layers that combine several inputs."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from pynet import ops
from pynet.ir.tensor import Tensor
from pynet.layers.base import Layer
from pynet.ops.ranges import in_range, range_of
from pynet.ops.reduction import summable
from pynet.ops.shaping import as_axis

__all__ = [
    "Add", "Average", "Concatenate", "Dot", "Maximum", "Minimum", "Multiply", "Subtract", "add",
    "average", "concatenate", "dot", "maximum", "minimum", "multiply", "subtract",
]  # fmt: skip


def _check_list(inputs: Any, exactly: int | None = None) -> None:
    if not isinstance(inputs, list | tuple) or not inputs or exactly not in (None, len(inputs)):
        raise ValueError(f"needs a list of {exactly or 'several'} tensors")


def _with_rank(x: Tensor, rank: int) -> Tensor:
    """Add the missing axes after the batch, so that rows never meet another axis."""
    return ops.expand_dims(x, range(1, 1 + rank - x.ndim)) if x.shape else x


class _Elementwise(Layer):
    _combine: ClassVar[Callable[[Tensor, Tensor], Tensor]]
    _count: ClassVar[int | None] = None
    _selects: ClassVar[bool] = False

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        _check_list(inputs, self._count)
        rank = max(x.ndim for x in inputs)
        widened = inputs if self._selects else map(summable, inputs)  # bytes would wrap around
        return functools.reduce(type(self)._combine, [_with_rank(x, rank) for x in widened])


class Add(_Elementwise):
    """The sum of a list of tensors."""

    _combine = ops.add

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        total, ranges = super().call(inputs), set(map(range_of, inputs))
        return in_range(total, "unbounded") if ranges == {"unbounded"} else total


class Subtract(_Elementwise):
    """The first of two tensors minus the second."""

    _combine, _count = ops.subtract, 2


class Multiply(_Elementwise):
    """The product of a list of tensors, element by element."""

    _combine = ops.multiply


class Maximum(_Elementwise):
    """The largest of a list of tensors, element by element."""

    _combine, _selects = ops.maximum, True


class Minimum(_Elementwise):
    """The smallest of a list of tensors, element by element."""

    _combine, _selects = ops.minimum, True


class Average(Add):
    """The mean of a list of tensors."""

    _casts_inputs = True

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return super().call(inputs) / len(inputs)


class Concatenate(Layer):
    """Joins a list of tensors along an axis."""

    def __init__(self, axis: int = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        _check_list(inputs)
        return ops.concatenate(inputs, self.axis)


class Dot(Layer):
    """Each sample's dot product of two tensors along `axes`; with `normalize`, their cosine."""

    _casts_inputs = True

    def __init__(
        self, axes: int | Sequence[int] = -1, normalize: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.axes, self.normalize = axes, normalize

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        _check_list(inputs, 2)
        axes = [self.axes] * 2 if isinstance(self.axes, int) else self.axes
        if any(as_axis("Dot", axis, x.ndim) == 0 for x, axis in zip(inputs, axes, strict=True)):
            raise ValueError("cannot take a dot product along the batch")
        a, b = (ops.moveaxis(x, axis, -1) for x, axis in zip(inputs, axes, strict=True))
        if a.shape[-1] != b.shape[-1]:
            raise ValueError(f"the sizes along axes {self.axes} differ")
        if self.normalize:
            a, b = ops.normalize(a, -1), ops.normalize(b, -1)
        if a.ndim == b.ndim == 2:
            return ops.sum(a * b, -1, keepdims=True)
        (rows, *a_sizes, depth), b_sizes = ops.shape(a), ops.shape(b)[1:-1]
        a, b = (ops.reshape(x, (rows, ops.size(x, range(1, x.ndim - 1)), depth)) for x in (a, b))
        return ops.reshape(a @ ops.swapaxes(b, 1, 2), (rows, *a_sizes, *b_sizes))


def _as_function(kind: type[Layer]) -> Callable[..., Any]:
    def merge(inputs: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
        return kind(*args, **kwargs)(inputs)

    merge.__name__ = merge.__qualname__ = kind.__name__.lower()
    merge.__doc__ = f"Return `{kind.__name__}(...)(inputs)`."
    return merge


add, subtract, multiply, maximum, minimum, average, concatenate, dot = map(
    _as_function, [Add, Subtract, Multiply, Maximum, Minimum, Average, Concatenate, Dot]
)
