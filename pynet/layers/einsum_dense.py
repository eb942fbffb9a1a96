"""A dense layer over any axes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pynet import activations, config, initializers, ops
from pynet._typing import Array, Shape
from pynet.ir import tracing
from pynet.ir.tensor import Tensor
from pynet.layers.base import Layer
from pynet.layers.building import check_one_input, check_softmax, describe_weight, make_weight
from pynet.layers.core import Dense
from pynet.ops.contraction import parse_subscripts
from pynet.ops.ranges import in_range
from pynet.ops.shaping import listed, merge_axes

__all__ = ["EinsumDense"]


class _Letters(NamedTuple):
    """An equation with a letter for every axis."""

    inputs: str
    kernel: str
    outputs: str

    @property
    def summed(self) -> str:
        return "".join(c for c in self.inputs if c not in self.outputs)

    @property
    def new(self) -> str:
        return "".join(c for c in self.outputs if c not in self.inputs)

    @property
    def is_matrix_product(self) -> bool:
        """Whether the kernel replaces the last axes of the inputs, and leaves the others alone."""
        kept = self.inputs.removesuffix(self.summed)
        return self.outputs == kept + self.new and set(self.kernel) == {*self.summed, *self.new}


class EinsumDense(Layer):
    """activation(einsum(equation, inputs, kernel) + bias).

    `output_shape` leaves out the batch and any ellipsis, and may have None for a size of the
    inputs. `bias_axes` are the letters of the output along which there is a bias, if any.

    >>> layer = pynet.layers.EinsumDense("...c,chw->...hw", (2, 8), bias_axes="hw")
    >>> layer(np.ones((32, 10, 4))).shape, layer.kernel.shape
    ((32, 10, 2, 8), (4, 2, 8))
    """

    _casts_inputs = True
    _fixed_once_built = "equation", "output_shape", "bias_axes"
    _unsupported = Dense._unsupported

    def __init__(
        self,
        equation: str,
        output_shape: int | Sequence[int | None],
        activation: Any = None,
        bias_axes: str | None = None,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        *,
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if equation.count(",") != 1 or "->" not in equation or "." in _kernel_term(equation):
            raise ValueError(
                f'equation must be like "ab,bc->ac" or "...b,bc->...c", not {equation!r}'
            )
        self.equation, self.bias_axes = equation, bias_axes
        self.output_shape = tuple(
            None if size is None else config.check_count("output_shape", size)
            for size in listed(output_shape)  # type: ignore[arg-type]
        )
        self.activation = activations.get(activation)
        describe_weight(self, "kernel", kernel_initializer, kernel_regularizer, kernel_constraint)
        describe_weight(self, "bias", bias_initializer, bias_regularizer, bias_constraint)

    def _letters(self, rank: int) -> _Letters:
        ranks = [rank, len(_kernel_term(self.equation))]
        terms, outputs = parse_subscripts(self.equation, ranks)
        return _Letters(terms[0], terms[1], outputs)

    def _sizes(self, inputs: str, input_shape: Shape) -> dict[str, int | None]:
        """Return the size of each letter of the inputs and the outputs."""
        sizes = dict(zip(inputs, input_shape, strict=True))
        named = list(filter(str.isalpha, self.equation.partition("->")[2]))
        fits = len(named) - len(self.output_shape) in (0, 1)
        for letter, size in zip(named[::-1], self.output_shape[::-1], strict=False):
            fits &= size is None or sizes.get(letter) in (None, size)
            sizes[letter] = size or sizes.get(letter)
        if not fits:
            raise ValueError(f"output_shape {self.output_shape} doesn't suit {self.equation!r}")
        return sizes

    def build(self, input_shape: Shape) -> None:
        check_one_input(input_shape)
        inputs, kernel, outputs = self._letters(len(input_shape))
        biased = self.bias_axes or ""
        if not set(biased) <= set(outputs):
            raise ValueError(f"bias_axes {biased!r} must be of the output of {self.equation!r}")
        sizes: Any = self._sizes(inputs, input_shape)
        if unknown := [c for c in kernel + biased if sizes.get(c) is None]:
            raise ValueError(f"the size of {unknown[0]!r} in {self.equation!r} must be known")
        if self.activation is activations.softmax:
            check_softmax(sizes.get(outputs[-1:]))
        fan_in = math.prod(sizes[c] for c in kernel if c not in outputs)
        initializer = _with_fan_in(self.kernel_initializer, fan_in)  # type: ignore[attr-defined]
        kernel_shape = [sizes[c] for c in kernel]
        self.kernel = make_weight(self, "kernel", kernel_shape, initializer=initializer)
        spanned = outputs[min(map(outputs.index, biased), default=0) :]
        bias_shape = [sizes[c] if c in biased else 1 for c in spanned]
        self.bias = make_weight(self, "bias", bias_shape) if biased else None

    def call(self, inputs: Tensor) -> Tensor:
        letters = self._letters(inputs.ndim)
        built = dict(zip(letters.kernel, self.kernel.shape, strict=True))
        for axis, (letter, size) in enumerate(zip(letters.inputs, inputs.shape, strict=True)):
            if size not in (None, built.get(letter, size)):
                raise ValueError(f"was built for a size of {built[letter]} along axis {axis}")
        if letters.is_matrix_product and (self.bias is None or self.bias.ndim <= len(letters.new)):
            y = self._project(inputs, letters, [built[c] for c in letters.new])
        else:
            y = ops.einsum(self.equation, inputs, self.kernel)
            y = y if self.bias is None else y + self.bias
        return tracing.call(self.activation, in_range(y, "unbounded"))

    def _project(self, x: Tensor, letters: _Letters, new_sizes: list[Any]) -> Tensor:
        """Add the bias before the new axes are split, so that it fuses into the product."""
        kept = x.ndim - len(letters.summed)
        sides = ([*map(letters.kernel.index, side)] for side in (letters.summed, letters.new))
        flat = x if kept == x.ndim - 1 else merge_axes(x, *range(kept), range(kept, x.ndim))
        y = flat @ merge_axes(self.kernel, *sides)
        if self.bias is not None:
            is_whole = list(self.bias.shape) == new_sizes
            y = y + ops.ravel(self.bias if is_whole else ops.broadcast_to(self.bias, new_sizes))
        return y if len(new_sizes) == 1 else ops.reshape(y, (*ops.shape(x)[:kept], *new_sizes))


def _kernel_term(equation: str) -> str:
    return equation.replace(" ", "").partition(",")[2].partition("->")[0]


def _with_fan_in(initializer: Any, fan_in: int) -> Any:
    """Keep an initializer from taking a kernel's first axes for a convolution's window."""

    def as_matrix(shape: Sequence[int], dtype: Any) -> Array:
        return np.reshape(initializer((fan_in, math.prod(shape) // max(fan_in, 1)), dtype), shape)

    return as_matrix if isinstance(initializer, initializers.VarianceScaling) else initializer
