"""Layers that shift and scale their input."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from pynet import _restoring, config, initializers, ops
from pynet._tracebacks import hides_frames
from pynet._typing import Array, Shape, TensorLike
from pynet.data.arrays import blocks_of_rows, check_finite, holds_arrays, to_array
from pynet.data.fields import Columns, match_columns
from pynet.data.streams import inputs_in
from pynet.ir import tracing
from pynet.ir.leaves import as_tensor
from pynet.ir.numeric import to_numbers
from pynet.ir.tables import column_names, is_table, shape_of
from pynet.ir.tensor import Alias, Tensor
from pynet.layers.base import Layer
from pynet.layers.building import check_not_bare_rows, describe_weight, known_axis, make_weight
from pynet.ops.masks import filled, spread
from pynet.ops.normalization import moments, standardize
from pynet.ops.ranges import in_range, range_of
from pynet.ops.shaping import as_axes, as_axis
from pynet.ops.window import check_data_format

__all__ = [
    "BatchNormalization", "GroupNormalization", "LayerNormalization", "Normalization",
    "RMSNormalization", "Rescaling", "UnitNormalization",
]  # fmt: skip


class _Affine(Layer):
    """A normalization that ends with a learned scale, gamma, and shift, beta."""

    _fixed_once_built: ClassVar[tuple[str, ...]] = "center", "scale"
    _casts_inputs = True

    def __init__(
        self,
        epsilon: float,
        center: bool,
        scale: bool,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        beta_constraint: Any = None,
        gamma_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.epsilon = config.check_range("epsilon", epsilon, 0)
        self.center, self.scale = center, scale
        describe_weight(self, "gamma", gamma_initializer, gamma_regularizer, gamma_constraint)
        describe_weight(self, "beta", beta_initializer, beta_regularizer, beta_constraint)

    def _build_affine(self, shape: Sequence[int], only_scales: bool = False) -> None:
        self.gamma = make_weight(self, "gamma", shape) if self.scale or only_scales else None
        self.beta = make_weight(self, "beta", shape) if self.center and not only_scales else None


class Pooled(Alias):
    """Its first input if one process has the whole batch, and its second if ranks divide it."""


_pooled = Pooled()


class BatchNormalization(_Affine):
    """Standardizes each channel by the batch in training, and by running averages otherwise.

    The averages of a new layer are debiased, so they are right from the first step. A batch with
    one value per channel has no statistics: it uses the averages and leaves them alone.
    """

    _unsupported: ClassVar[Mapping[str, Any]] = {
        **Layer._unsupported,
        "renorm": False,
        "renorm_clipping": None,
        "renorm_momentum": 0.99,
        "synchronized": False,
    }

    def __init__(
        self,
        axis: int = -1,
        momentum: float = 0.99,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        *,
        moving_mean_initializer: Any = "zeros",
        moving_variance_initializer: Any = "ones",
        **kwargs: Any,
    ) -> None:
        super().__init__(epsilon, center, scale, **kwargs)
        self.axis = axis
        self.momentum = config.check_range("momentum", momentum, 0, 1)
        self.moving_mean_initializer = initializers.get(moving_mean_initializer)
        self.moving_variance_initializer = initializers.get(moving_variance_initializer)

    def build(self, input_shape: Shape) -> None:
        shape = (known_axis(input_shape, self.axis),)
        self._build_affine(shape)
        self.moving_mean = self.add_weight(
            shape, self.moving_mean_initializer, trainable=False, name="moving_mean"
        )
        self.moving_variance = self.add_weight(
            shape, self.moving_variance_initializer, trainable=False, name="moving_variance"
        )
        self._evidence = self.add_state(np.ones(shape, self.dtype), "evidence")
        self._own_mean = self.add_state(np.zeros(shape, self.dtype), "own_mean")

    def call(self, inputs: Tensor, training: bool = False, mask: Tensor | None = None) -> Tensor:
        x = ops.moveaxis(inputs, self.axis, -1)
        if x.shape[-1:] != self.moving_mean.shape:
            raise ValueError(f"was built for {self.moving_mean.shape[0]} channels")
        gamma = 1.0 if self.gamma is None else self.gamma
        if training and self.trainable and mask is not None:
            y = self._by_real_steps(x, ops.moveaxis(spread(mask, inputs), self.axis, -1)) * gamma
        elif training and self.trainable:
            axes = tuple(range(x.ndim - 1))
            enough = as_tensor(ops.size(x, axes) > 1)
            own_mean, own_variance = moments(x, axes)
            mean = ops.where(enough, own_mean, self.moving_mean)
            variance = ops.where(enough, own_variance, self.moving_variance)
            y = standardize(x, axes, (mean, variance), self.epsilon, gamma, enough)
            between = ops.where(enough, self._variance_between_ranks(x, own_mean), 0)
            self._update_averages(
                mean, tracing.effect(_pooled, variance, variance + between), enough
            )
        else:
            y = (x - self.moving_mean) * (gamma * ops.rsqrt(self.moving_variance + self.epsilon))
        y = in_range(y if self.beta is None else y + self.beta, "unbounded")
        return ops.moveaxis(y, -1, self.axis)

    def _by_real_steps(self, x: Tensor, is_real: Tensor) -> Tensor:
        axes = range(x.ndim - 1)
        count = ops.sum(ops.broadcast_to(ops.cast(is_real, x.dtype), ops.shape(x)), axes)

        def mean_of(values: Tensor, otherwise: Tensor) -> Tensor:
            total = ops.sum(ops.where(is_real, values, 0), axes)
            return ops.where(count > 1, total / ops.maximum(count, 1), otherwise)

        mean = mean_of(x, self.moving_mean)
        variance = mean_of(ops.square(x - mean), self.moving_variance)
        self._update_averages(mean, variance, count > 1)
        return (x - mean) * ops.rsqrt(variance + self.epsilon)

    def _variance_between_ranks(self, x: Tensor, own_mean: Tensor) -> Tensor:
        """Return what the ranks' own variances lack of the batch's: that of their means."""
        # Measured from the running mean, so that a large mean loses little precision.
        rows, *_, channels = ops.shape(x)
        shifts = ops.broadcast_to(own_mean, (rows, channels)) - self.moving_mean
        return ops.relu(ops.mean(ops.square(shifts), 0) - ops.square(ops.mean(shifts, 0)))

    def _update_averages(self, mean: Tensor, variance: Tensor, enough: Tensor) -> None:
        # The evidence is the fraction of the averages that stems from data: 1 - momentum ** steps.
        # Averages that were set from outside, as a pretrained model's are, count as all data.
        untouched = (self.moving_mean == 0) & (self.moving_variance == 1)
        set_from_outside = self.moving_mean != self._own_mean
        evidence = ops.where(untouched, 0, ops.where(set_from_outside, 1, self._evidence))
        fresh = (1 - self.momentum) * ops.cast(enough, self.dtype)
        evidence += fresh * (1 - evidence)
        rate = ops.divide_no_nan(fresh, evidence)
        self.moving_mean.assign_add(rate * (mean - self.moving_mean))
        self.moving_variance.assign_add(rate * (variance - self.moving_variance))
        self._evidence.assign(evidence)
        self._own_mean.assign(self.moving_mean)


def _along(values: TensorLike, axes: Sequence[int], x: Tensor) -> Any:
    """Return values that have one entry for each position on these axes, shaped to meet x."""
    built = tuple(ops.shape(values))
    if built not in ((), (1,)):
        check_not_bare_rows(x)
    if any(x.shape[axis] not in (None, size) for axis, size in zip(axes, built, strict=True)):
        raise ValueError(f"was built for sizes {built} along axes {tuple(axes)}")
    sizes: list[Any] = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
    return ops.reshape(values, sizes[min(axes, default=x.ndim) :])


def _sorted_axes(layer: Any, rank: int) -> tuple[int, ...]:
    return tuple(sorted(as_axes(type(layer).__name__, layer.axis, rank)))


def _sizes_along(layer: Layer, input_shape: Shape) -> list[int]:
    return [known_axis(input_shape, axis) for axis in _sorted_axes(layer, len(input_shape))]


class LayerNormalization(_Affine):
    """Standardizes each sample along `axis`.

    With `rms_scaling`, it only divides by the deviation and multiplies by gamma. That is for old
    files: `RMSNormalization` divides by the root mean square.
    """

    _fixed_once_built = *_Affine._fixed_once_built, "rms_scaling"

    def __init__(
        self,
        axis: int | Sequence[int] = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        *,
        rms_scaling: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(epsilon, center, scale, **kwargs)
        self.axis, self.rms_scaling = axis, rms_scaling

    def build(self, input_shape: Shape) -> None:
        self._build_affine(_sizes_along(self, input_shape), self.rms_scaling)

    def call(self, inputs: Tensor) -> Tensor:
        axes = _sorted_axes(self, inputs.ndim)
        gamma, beta = (x if x is None else _along(x, axes, inputs) for x in (self.gamma, self.beta))
        y = ops.layer_normalization(
            inputs, gamma, beta, axes, self.epsilon, rms_scaling=self.rms_scaling
        )
        return in_range(y, "unbounded")


class RMSNormalization(Layer):
    """Divides each sample by its root mean square along `axis`, and applies a learned scale."""

    _casts_inputs = True

    def __init__(
        self, axis: int | Sequence[int] = -1, epsilon: float = 1e-6, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.axis, self.epsilon = axis, config.check_range("epsilon", epsilon, 0)

    def build(self, input_shape: Shape) -> None:
        self.scale = self.add_weight(_sizes_along(self, input_shape), "ones", name="scale")

    def call(self, inputs: Tensor) -> Tensor:
        axes = _sorted_axes(self, inputs.ndim)
        scale = _along(self.scale, axes, inputs)
        return in_range(ops.rms_normalization(inputs, scale, axes, self.epsilon), "unbounded")


class GroupNormalization(_Affine):
    """Standardizes each sample's groups of neighbouring channels, over all its real positions.

    `axis` holds the channels, and `groups=-1` makes a group of each.
    """

    supports_masking = True

    def __init__(
        self,
        groups: int = 32,
        axis: int = -1,
        epsilon: float = 1e-3,
        center: bool = True,
        scale: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(epsilon, center, scale, **kwargs)
        self.groups = groups if groups == -1 else config.check_count("groups", groups)
        self.axis = axis

    def build(self, input_shape: Shape) -> None:
        self._build_affine([self._channels(input_shape)])

    def _channels(self, input_shape: Shape) -> int:
        channels = known_axis(input_shape, as_axis("axis", self.axis, len(input_shape)))
        if channels % self.groups:
            raise ValueError(f"{channels} channels cannot be divided into {self.groups} groups")
        return channels

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        channels, x = self._channels(inputs.shape), ops.moveaxis(inputs, self.axis, -1)
        is_real = None if mask is None else ops.moveaxis(spread(mask, inputs), self.axis, -1)
        groups, space = channels if self.groups == -1 else self.groups, range(1, x.ndim - 1)

        def group_sums(values: Tensor) -> Tensor:
            # Summing over space first keeps all channels side by side, however small a group is.
            sums = ops.sum(filled(values, is_real), space, keepdims=True)
            grouped = ops.reshape(sums, (*ops.shape(sums)[:-1], groups, channels // groups))
            return ops.repeat(ops.sum(grouped, -1), channels // groups, -1)

        count = ops.size(x, space) * (channels // groups)
        if is_real is not None:
            count = ops.maximum(group_sums(ops.ones_like(x)), 1)
        centred = x - group_sums(x) / count
        y = centred * ops.rsqrt(group_sums(ops.square(centred)) / count + self.epsilon)
        if self.gamma is not None:
            y = y * _along(self.gamma, [x.ndim - 1], x)
        if self.beta is not None:
            y = y + _along(self.beta, [x.ndim - 1], x)
        return ops.moveaxis(in_range(y, "unbounded"), -1, self.axis)


class UnitNormalization(Layer):
    """Scales each sample's vectors along `axis` to length 1."""

    _casts_inputs = True

    def __init__(self, axis: int | Sequence[int] = -1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = axis

    def call(self, inputs: Tensor) -> Tensor:
        return ops.normalize(inputs, self.axis)


class Normalization(Layer):
    """Standardizes each feature by a fixed mean and variance: give both, or call `adapt`.

    `axis` lists the axes that have statistics of their own. `invert` undoes the standardization.

    >>> layer = pynet.layers.Normalization()
    >>> layer.adapt([[0, 100], [2, 300]])
    >>> layer(np.array([[3, 100]]))
    array([[ 2., -1.]], dtype=float32)
    """

    _casts_inputs = True

    def __init__(
        self,
        axis: int | Sequence[int] | None = -1,
        mean: TensorLike = None,
        variance: TensorLike = None,
        invert: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if (mean is None) != (variance is None):
            raise ValueError("Normalization: give both mean and variance, or neither")
        self.axis, self.invert = axis, invert
        given = {} if mean is None else {"mean": mean, "variance": variance}
        self._given = {name: to_numbers(x, name).astype(float) for name, x in given.items()}

    @property
    def columns(self) -> list[Any] | None:
        """The names of the features, if `adapt` was given a DataFrame."""
        return self._columns.get(("x", 0))

    def _setting(self, name: str) -> Any:
        return self._given.get(name) if name in ("mean", "variance") else super()._setting(name)

    def _axes(self, rank: int) -> list[int]:
        return [] if self.axis is None else sorted(as_axes("Normalization", self.axis, rank))

    def build(self, input_shape: Shape) -> None:
        shape = [known_axis(input_shape, axis) for axis in self._axes(len(input_shape))]
        self.mean: Any
        self.variance: Any
        if self._given:
            _restoring.claim(math.prod(shape), "the mean")
            self.mean = ops.full(shape, self._given["mean"], "float64")
            self.variance = ops.full(shape, self._given["variance"], "float64")
            return
        self.mean = self.add_weight(shape, "zeros", trainable=False, name="mean")
        self.variance = self.add_weight(shape, "ones", trainable=False, name="variance")
        self.count = self.add_weight((), "zeros", "int64", trainable=False, name="count")

    @hides_frames
    def adapt(self, data: Any) -> None:
        """Take the mean and variance from an array, a DataFrame or an iterable of batches.

        A feature that is constant gets a variance of 1, so that it is only centred.
        """
        if self._given:
            raise ValueError("adapt: this layer was given its mean and variance")
        count, mean, squares = 0, 0.0, 0.0
        low, high = np.array(np.inf), np.array(-np.inf)
        columns: Columns = {}
        for values in self._samples(data, columns):
            # Chan's rule for merging the moments of two samples.
            size, shift = values.shape[-1], values.mean(-1) - mean
            squares += values.var(-1) * size + shift**2 * count * size / (count + size)
            count += size
            mean += shift * size / count
            low, high = np.minimum(low, values.min(-1)), np.maximum(high, values.max(-1))
        if count == 0:
            raise ValueError("adapt: the data has no rows")
        variance = _without_constants(squares / count, low, high, self.dtype)
        self.set_weights([np.clip(mean, low, high), variance, count])
        self._columns = columns

    def _samples(self, data: Any, columns: Columns) -> Iterator[Array]:
        """Yield a few rows at a time, with each feature's values last. Note a table's columns."""
        for table in inputs_in(iter(data) if _lists_batches(data) else data):
            if is_table(table):
                table = match_columns(table, columns.get(("x", 0)), "adapt: data")
                columns["x", 0] = column_names(table) or []
            array = self._features(table)
            for block in blocks_of_rows(array) if array.size else ():
                values = np.moveaxis(block, self._axes(block.ndim), range(self.mean.ndim))
                yield values.astype(float).reshape(*self.mean.shape, -1)

    def _features(self, table: Any) -> Array:
        array = to_array(table, "adapt: data", "float64")
        array = array[:, None] if array.ndim == 1 else array
        check_finite(array, "adapt: data", column_names(table))
        if not self.built:
            self.build((None, *array.shape[1:]))
        if tuple(array.shape[axis] for axis in self._axes(array.ndim)) != self.mean.shape:
            wanted = f"statistics of shape {self.mean.shape}"
            raise ValueError(f"adapt: data of shape {array.shape} doesn't suit {wanted}")
        return array

    def call(self, inputs: Tensor) -> Tensor:
        axes = self._axes(inputs.ndim)
        mean = _along(ops.cast(as_tensor(self.mean), self.dtype), axes, inputs)
        variance = _along(ops.cast(as_tensor(self.variance), self.dtype), axes, inputs)
        deviation = ops.maximum(ops.sqrt(variance), 1e-7)
        if self.invert:
            return ops.add(inputs * deviation, mean)
        return in_range(ops.divide(inputs - mean, deviation), None if self._given else "unbounded")


def _lists_batches(data: Any) -> bool:
    """Say whether this is a list of tables, or of anything else that makes no single array."""
    if not isinstance(data, list) or not holds_arrays(data):
        return False
    parts = data[0] if isinstance(data[0], list) else data
    return is_table(parts[0]) or (
        len(shape_of(parts[0])) > 1 and len({tuple(shape_of(part)) for part in parts}) > 1
    )


def _without_constants(variance: Any, low: Any, high: Any, dtype: str) -> Array:
    """Return variances with 1 for the constant features, whose own are zero or rounding errors."""
    is_constant = high - low <= 4 * np.spacing(np.abs(high))
    # Nor may differences that vanish in the layer's type be a reason to magnify a feature.
    with np.errstate(over="ignore"):
        vanish = low.astype(dtype) == high.astype(dtype)
    return np.where(is_constant | (vanish & (variance < 1)), 1, variance)


class Rescaling(Layer):
    """inputs * scale + offset."""

    _casts_inputs = True

    def __init__(self, scale: TensorLike, offset: TensorLike = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.scale, self.offset = scale, offset
        self._channels_first = check_data_format(None) == "channels_first"

    def call(self, inputs: Tensor) -> Tensor:
        scale, offset = (self._per_channel(x, inputs.ndim) for x in (self.scale, self.offset))
        is_unbounded = range_of(inputs) == "unbounded"
        return in_range(ops.add(inputs * scale, offset), "unbounded" if is_unbounded else None)

    def _per_channel(self, value: TensorLike, rank: int) -> TensorLike:
        moves = self._channels_first and np.ndim(value) == 1
        return np.reshape(value, (-1, *[1] * (rank - 2))) if moves else value
