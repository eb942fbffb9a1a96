"""Layers in which each query takes a weighted mean of values, by how well it suits their keys."""

import string
from collections.abc import Sequence
from typing import Any, NamedTuple

from pynet import config, ops, random
from pynet._tracebacks import hides_frames
from pynet._typing import Nested, Shape, TensorLike
from pynet.ir import tracing
from pynet.ir.leaves import as_tensor, placeholder
from pynet.ir.shapes import merge_shapes
from pynet.ir.tensor import Tensor
from pynet.layers.building import check_one_input, describe_weight, known_axis
from pynet.layers.calls import is_shape, shapes_of
from pynet.layers.einsum_dense import EinsumDense
from pynet.layers.stochastic import Seeded
from pynet.ops.attention import Dropping, attend, bias_of, scores_of, weights_of
from pynet.ops.creation import diagonal_numbers
from pynet.ops.masks import ZeroAtPadding, all_of, filled, mask_of, spread, unmasked, with_mask
from pynet.ops.shaping import as_axes, listed, merge_axes

__all__ = ["AdditiveAttention", "Attention", "GroupedQueryAttention", "MultiHeadAttention"]


_INNER_METHODS_OF_KERAS = {
    "_apply_scores", "_build_attention", "_calculate_scores", "_compute_attention",
    "_compute_attention_mask", "_compute_causal_mask", "_masked_softmax",
}  # fmt: skip


class _Attending(Seeded):
    """A layer with dropout on its attention weights."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if names := sorted(_INNER_METHODS_OF_KERAS & vars(cls).keys()):
            raise TypeError(
                f"{cls.__name__} overrides {names[0]}, which only Keras would call. Override "
                "`call` instead, for example with ops.dot_product_attention."
            )

    def __init__(self, dropout: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.dropout = config.check_range("dropout", dropout, 0, 1, below=True)

    def _dropping(self, query: Tensor, key: Tensor, training: bool | None) -> Dropping | None:
        if not (training and self.dropout):
            return None
        rows, queries, heads, _ = ops.shape(query)
        rows = ops.shape(key)[0] if query.shape[0] == 1 else rows
        shapes = (rows, heads, 2, queries), (rows, heads, ops.shape(key)[1])
        noise = (random.uniform(shape, dtype="float32", seed=self._generator) for shape in shapes)
        return Dropping(self.dropout, *noise)


def _step_mask(mask: TensorLike, x: Tensor) -> Tensor | None:
    """Return the given mask or else x's own, with an axis for each of x's but the last."""
    if (mask := mask_of(x) if mask is None else mask) is None:
        return None
    mask = ops.cast(as_tensor(mask), "bool")
    sizes = zip(mask.shape, x.shape, strict=False)
    if mask.ndim >= x.ndim or any(a not in (1, b) and None not in (a, b) for a, b in sizes):
        raise ValueError(f"a mask of shape {mask.shape} doesn't suit a tensor of shape {x.shape}")
    return ops.squeeze(spread(mask, x), -1)


def _check_steps(value: Shape, key: Shape) -> None:
    if merge_shapes(value[1:-1], key[1:-1]) is None:
        raise ValueError(f"a value of shape {value} and a key of shape {key} differ in their steps")


class _Axes(NamedTuple):
    """The axes between rows and features: those that attention runs over, and the others.

    `attend` takes the former as one axis of steps, and the latter as further heads. Scores have the
    axes (rows, *others, heads, *attended of the query, *attended of the key).
    """

    attended: tuple[int, ...]
    others: tuple[int, ...]

    def fold(self, x: Tensor) -> Tensor:
        """(rows, …, heads, width) → (rows, steps, heads, width)."""
        if self == _PLAIN:
            return x
        return merge_axes(x, 0, self.attended, (*self.others, x.ndim - 2), x.ndim - 1)

    def unfold(self, y: Tensor, query: Tensor) -> Tensor:
        """Undo `fold`, for the result of a query."""
        if self == _PLAIN:
            return y
        axes = *self.attended, *self.others, query.ndim - 2
        (rows, *_, width), sizes = ops.shape(y), ops.shape(query)
        y = ops.reshape(y, (rows, *(sizes[axis] for axis in axes), width))
        return ops.moveaxis(y, range(1, len(axes) + 1), axes)

    def sizes_of_scores(self, query: Tensor, key: Tensor) -> list[list[Any]]:
        """Return the sizes that are folded into the heads, the queries and the keys."""
        sides = (query, (*self.others, -2)), (query, self.attended), (key, self.attended)
        return [[ops.shape(x)[axis] for axis in axes] for x, axes in sides]

    def for_scores(self, mask: Tensor | None, of_keys: bool) -> Tensor | None:
        """Return a mask of the queries or of the keys with the axes of the scores."""
        if mask is None:
            return None
        start, count = len(self.others) + 1, len(self.attended)
        mask = ops.transpose(mask, (0, *self.others, *self.attended))
        missing = range(start + 1, start + 1 + count) if of_keys else range(-count, 0)
        return ops.expand_dims(mask, (start, *missing))

    def pairs_for_scores(self, mask: TensorLike) -> Tensor | None:
        """Return a mask of pairs with the axes of the scores. It may lack those after the rows."""
        if mask is None:
            return None
        mask, leading = ops.cast(as_tensor(mask), "bool"), len(self.others) + 2
        given = mask.ndim - 2 * len(self.attended)
        if given > leading:
            raise ValueError(f"an attention_mask of shape {mask.shape} has too many axes")
        return ops.expand_dims(mask, range(max(given, 0), leading + max(-given, 0)))


_PLAIN = _Axes((1,), ())


def _folded(mask: Tensor | None, groups: list[list[Any]]) -> Tensor | None:
    """Return a mask of scores as (rows, heads, queries, keys), with 1 where it is constant."""
    if mask is None or all(len(group) == 1 for group in groups):
        return mask
    sizes, axes = [ops.shape(mask)[0]], []
    for group in groups:
        axes.append(range(len(sizes), len(sizes) + len(group)))
        sizes += [1] * len(group) if all(mask.shape[i] == 1 for i in axes[-1]) else group
    return merge_axes(ops.broadcast_to(mask, sizes), 0, *axes)


class _Heads(NamedTuple):
    """How many heads there are, and their widths."""

    of_queries: int
    of_keys: int
    key_width: int
    value_width: int


_INNER_SETTINGS = tuple(
    f"{role}_{kind}"
    for role in ("kernel", "bias")
    for kind in ("initializer", "regularizer", "constraint")
)


class _Projecting(_Attending):
    """Projects queries, keys and values into heads, attends in each, and projects the results."""

    _argument_aliases = (*Seeded._argument_aliases, "flash_attention")
    _fixed_once_built = ("use_bias", "use_gate", "activity_regularizer", *_INNER_SETTINGS)
    attention_axes: tuple[int, ...] | None = None

    def __init__(
        self,
        dropout: float,
        use_bias: bool,
        sliding_window: int | None,
        *,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        use_gate: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(dropout, **kwargs)
        self.use_bias, self.use_gate = use_bias, use_gate
        if sliding_window is not None:
            sliding_window = config.check_count("sliding_window", sliding_window)
        self.sliding_window = sliding_window
        describe_weight(self, "kernel", kernel_initializer, kernel_regularizer, kernel_constraint)
        describe_weight(self, "bias", bias_initializer, bias_regularizer, bias_constraint)

    @property
    def _heads(self) -> _Heads:
        raise NotImplementedError

    def _output_sizes(self, features: int) -> Sequence[int]:
        return (features,)

    def _axes(self, rank: int) -> _Axes:
        inner = tuple(range(1, rank - 1))
        given = inner if self.attention_axes is None else self.attention_axes
        attended = as_axes("attention_axes", given, rank)
        if not inner:
            raise ValueError("needs tensors of shape (rows, steps, features)")
        if not set(attended) <= set(inner):
            raise ValueError(f"attention_axes {given} must lie between the rows and the features")
        return _Axes(attended, tuple(axis for axis in inner if axis not in attended))

    def build(  # type: ignore[override]
        self, query_shape: Shape, value_shape: Shape, key_shape: Shape | None = None
    ) -> None:
        """Create the projections. Without a key, the value serves as one."""
        if self.built:
            raise ValueError(f'layer "{self.name}" is already built')
        check_one_input(query_shape)
        key_shape = value_shape if key_shape is None else key_shape
        features, *_ = (known_axis(shape, -1) for shape in (query_shape, value_shape, key_shape))
        heads, groups, key_width, value_width = self._heads
        self._query_dense = self._projection("query", query_shape[-1:], (heads, key_width))
        self._key_dense = self._projection("key", key_shape[-1:], (groups, key_width))
        if self.use_gate:
            self._gate_dense = self._projection("gate", query_shape[-1:], (heads, value_width))
        self._value_dense = self._projection("value", value_shape[-1:], (groups, value_width))
        sizes = (heads, value_width), self._output_sizes(features)
        self._output_dense = self._projection("attention_output", *sizes)

    def _projection(self, name: str, inputs: Shape, outputs: Sequence[int]) -> EinsumDense:
        old, new = string.ascii_uppercase[: len(inputs)], string.ascii_lowercase[: len(outputs)]
        layer = EinsumDense(
            f"...{old},{old}{new}->...{new}",
            outputs,
            "sigmoid" if name == "gate" else None,
            new if self.use_bias else None,
            # The last one's activity is this layer's, and is penalized as that.
            activity_regularizer=None if len(inputs) > 1 else self.activity_regularizer,
            name=f"{self.name}/{name}",
            dtype=self.dtype,
            **{setting: getattr(self, setting) for setting in _INNER_SETTINGS},
        )
        layer.build((None, *inputs))
        layer.name, layer.trainable = name, self.trainable
        return layer

    def _traced_call(
        self, trace: tracing.Trace, inputs: Nested, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        is_own_call = type(self).call is not _Projecting.call
        if "mask" in kwargs and not is_own_call:
            raise TypeError(
                f'layer "{self.name}" takes a query_mask, value_mask, key_mask or attention_mask, '
                "but no `mask`"
            )
        if (self._by_position(args) | kwargs).get("value") is None and not is_own_call:
            raise TypeError(
                f'layer "{self.name}" needs a query and a value. For self-attention, pass x twice.'
            )
        return super()._traced_call(trace, inputs, args, kwargs)

    def call(
        self,
        query: Tensor,
        value: TensorLike,
        key: TensorLike = None,
        query_mask: TensorLike = None,
        value_mask: TensorLike = None,
        key_mask: TensorLike = None,
        attention_mask: TensorLike = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        use_causal_mask: bool = False,
    ) -> Any:
        """Return the outputs, and on request the weights, as (rows, heads, queries, keys).

        The first three masks are true at real steps, and default to those that the tensors have.
        `attention_mask` is true where a query may see a key: (rows, [heads,] queries, keys).
        """
        value = as_tensor(value)
        key = value if key is None else as_tensor(key)
        if not query.ndim == value.ndim == key.ndim:
            shapes = shapes_of([query, value, key])
            raise ValueError(f"the query, value and key need as many axes, but are {shapes}")
        _check_steps(value.shape, key.shape)
        axes, real_queries = self._axes(query.ndim), _step_mask(query_mask, query)
        real_keys = all_of(_step_mask(value_mask, value), _step_mask(key_mask, key))
        queries = self._query_dense(query) * self._heads.key_width**-0.5
        keys, values = self._key_dense(key), self._value_dense(value)
        q, k, v = (axes.fold(unmasked(x)) for x in (queries, keys, values))

        sizes = axes.sizes_of_scores(queries, keys)
        masks = axes.for_scores(real_keys, of_keys=True), axes.pairs_for_scores(attention_mask)
        is_open = all_of(*(_folded(mask, sizes) for mask in masks), self._window(q, k))
        bias = bias_of(is_open, None, q.dtype)
        attended = attend(q, k, v, bias, use_causal_mask, self._dropping(q, k, training))
        # In the bias, the queries' mask would make it as large as the scores of a head.
        attended = filled(axes.unfold(attended, queries), real_queries)
        if self.use_gate:
            attended = attended * self._gate_dense(query)
        outputs = with_mask(self._output_dense(attended), real_queries)
        if not return_attention_scores:
            return outputs
        weights = weights_of(scores_of(q, k), bias, use_causal_mask)
        weights = ops.reshape(weights, (ops.shape(weights)[0], *sizes[0], *sizes[1], *sizes[2]))
        real_queries = axes.for_scores(real_queries, of_keys=False)
        return outputs, with_mask(ZeroAtPadding()(filled(weights, real_queries)), real_queries)

    def _window(self, query: Tensor, key: Tensor) -> Tensor | None:
        if self.sliding_window is None:
            return None
        distances = as_tensor(diagonal_numbers(ops.shape(query)[1], ops.shape(key)[1]))
        return abs(distances) < self.sliding_window

    @hides_frames
    def compute_output_shape(  # type: ignore[override]
        self, query_shape: Shape, value_shape: Shape, key_shape: Shape | None = None
    ) -> Any:
        """Return the shape of the outputs. It builds the layer."""
        shapes = query_shape, value_shape, key_shape
        with tracing.Trace():
            return self(*(placeholder(x, self.dtype) for x in shapes if x is not None)).shape


class MultiHeadAttention(_Projecting):
    """The attention of Transformers. Call it as `layer(query, value, key=None, ...)`.

    Each of `num_heads` heads has queries and keys of `key_dim` and values of `value_dim` numbers.
    The output's last sizes are `output_shape`, or else the query's. `attention_axes` default to all
    between the rows and the features. `sliding_window` closes keys that many steps away or more,
    and `use_gate` scales the heads' results by a sigmoid of the query.

    >>> x = np.ones((2, 10, 16))
    >>> pynet.layers.MultiHeadAttention(num_heads=4, key_dim=8)(x, x, use_causal_mask=True).shape
    (2, 10, 16)
    """

    _fixed_once_built = (
        *_Projecting._fixed_once_built, "num_heads", "key_dim", "value_dim", "output_shape",
    )  # fmt: skip

    def __init__(
        self,
        num_heads: int,
        key_dim: int,
        value_dim: int | None = None,
        dropout: float = 0.0,
        use_bias: bool = True,
        output_shape: int | Sequence[int] | None = None,
        attention_axes: int | Sequence[int] | None = None,
        sliding_window: int | None = None,
        flash_attention: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(dropout, use_bias, sliding_window, **kwargs)
        self.num_heads = config.check_count("num_heads", num_heads)
        self.key_dim = config.check_count("key_dim", key_dim)
        self.value_dim = config.check_count(
            "value_dim", key_dim if value_dim is None else value_dim
        )
        sizes = [] if output_shape is None else listed(output_shape)
        self.output_shape = tuple(config.check_count("output_shape", n) for n in sizes) or None
        self.attention_axes = None if attention_axes is None else tuple(listed(attention_axes))

    @property
    def _heads(self) -> _Heads:
        return _Heads(self.num_heads, self.num_heads, self.key_dim, self.value_dim)

    def _output_sizes(self, features: int) -> Sequence[int]:
        return self.output_shape or (features,)

    def build(  # type: ignore[override]
        self, query_shape: Shape, value_shape: Shape, key_shape: Shape | None = None
    ) -> None:
        """Create the projections. Without a key, the value serves as one."""
        super().build(query_shape, value_shape, key_shape)
        # Keras's files go by these names here, and by the private ones in the grouped layer.
        self.query_dense, self.key_dense = self._query_dense, self._key_dense
        self.value_dense, self.output_dense = self._value_dense, self._output_dense


class GroupedQueryAttention(_Projecting):
    """Like `MultiHeadAttention`, but neighbouring query heads share a head of keys and values."""

    _fixed_once_built = (
        *_Projecting._fixed_once_built, "head_dim", "num_query_heads", "num_key_value_heads",
    )  # fmt: skip

    def __init__(
        self,
        head_dim: int,
        num_query_heads: int,
        num_key_value_heads: int,
        dropout: float = 0.0,
        use_bias: bool = True,
        sliding_window: int | None = None,
        flash_attention: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(dropout, use_bias, sliding_window, **kwargs)
        self.head_dim = config.check_count("head_dim", head_dim)
        self.num_query_heads = config.check_count("num_query_heads", num_query_heads)
        self.num_key_value_heads = config.check_count("num_key_value_heads", num_key_value_heads)
        if num_query_heads % num_key_value_heads:
            raise ValueError(
                f"num_key_value_heads must divide num_query_heads, but {num_key_value_heads} "
                f"doesn't divide {num_query_heads}"
            )

    @property
    def _heads(self) -> _Heads:
        return _Heads(self.num_query_heads, self.num_key_value_heads, self.head_dim, self.head_dim)


def _query_value_key(inputs: Any) -> tuple[Any, Any, Any]:
    if not isinstance(inputs, list | tuple) or is_shape(inputs) or len(inputs) not in (2, 3):
        raise ValueError("needs a list: [query, value] or [query, value, key]")
    return inputs[0], inputs[1], inputs[-1]


class _Scoring(_Attending):
    """Attention with one head and no projections, by a subclass's scores."""

    _fixed_once_built = "use_scale", "score_mode"

    def __init__(self, use_scale: bool, dropout: float, **kwargs: Any) -> None:
        super().__init__(dropout, **kwargs)
        self.use_scale = use_scale

    def _dot_query(self, query: Tensor) -> Tensor | None:
        """If the scores are plain products with the keys, return their other factor."""
        return None

    def _score_sums(self, sums: Tensor) -> Tensor:
        """Return the scores, given the sum of each query and each key."""
        raise NotImplementedError

    def call(
        self,
        inputs: Sequence[Tensor],
        mask: Sequence[Tensor | None] | None = None,
        training: bool = False,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Any:
        """Return the outputs, and on request the weights, as (rows, queries, keys).

        `inputs` is [query, value] or [query, value, key], and `mask` has a mask or None for each.
        """
        query, value, key = tensors = _query_value_key(inputs)
        if min(x.ndim for x in tensors) < 3 or not merge_shapes(query.shape[-1:], key.shape[-1:]):
            raise ValueError(
                "needs tensors of shape (rows, steps, features), with as many features in the "
                "query as in the key"
            )
        _check_steps(value.shape, key.shape)
        if not isinstance(mask, list | tuple | None):
            raise ValueError("needs a list of masks: [query_mask, value_mask]")
        real_queries, *of_keys = map(_step_mask, [*(mask or ()), None, None, None], tensors)
        real_keys, factor = all_of(*of_keys), self._dot_query(query)
        bias = None if real_keys is None else bias_of(real_keys[..., None, :], None, query.dtype)
        if factor is not None and query.ndim == key.ndim == 3 and not return_attention_scores:
            q, k, v = (ops.expand_dims(x, 2) for x in (factor, key, value))
            bias = None if bias is None else ops.expand_dims(bias, 1)
            attended = attend(q, k, v, bias, use_causal_mask, self._dropping(q, k, training))
            return with_mask(filled(ops.squeeze(attended, 2), real_queries), real_queries)
        if factor is None:
            scores = self._score_sums(query[..., None, :] + key[..., None, :, :])
        else:
            scores = factor @ ops.swapaxes(key, -1, -2)
        weights = weights_of(scores, bias, use_causal_mask)
        if training and self.dropout:
            weights = random.dropout(weights, self.dropout, seed=self._generator)
        weights = with_mask(ZeroAtPadding()(weights), real_queries)
        outputs = with_mask(filled(weights @ value, real_queries), real_queries)
        return (outputs, weights) if return_attention_scores else outputs


class Attention(_Scoring):
    """Luong's attention. Call it as `layer([query, value])` or `layer([query, value, key])`.

    A score is query · key × scale for `score_mode="dot"`, and for "concat" a learned multiple of
    sum(tanh((query + key) × scale)). The scale is a learned number with `use_scale`, and else 1.
    """

    def __init__(
        self,
        use_scale: bool = False,
        score_mode: str = "dot",
        dropout: float = 0.0,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(use_scale, dropout, seed=seed, **kwargs)
        self.score_mode = config.check_choice("score_mode", score_mode, "dot", "concat")

    def build(self, input_shape: Any) -> None:
        self.scale = self.add_weight((), "ones", name="scale") if self.use_scale else None
        if self.score_mode == "concat":
            self.concat_score_weight = self.add_weight((), "ones", name="concat_score_weight")

    def _scaled(self, x: Tensor) -> Tensor:
        return x if self.scale is None else x * self.scale

    def _dot_query(self, query: Tensor) -> Tensor | None:
        return self._scaled(query) if self.score_mode == "dot" else None

    def _score_sums(self, sums: Tensor) -> Tensor:
        return ops.sum(ops.tanh(self._scaled(sums)), -1) * self.concat_score_weight


class AdditiveAttention(_Scoring):
    """Bahdanau's attention, called like `Attention`. A score is sum(tanh(query + key) × scale).

    The scale is a learned vector with `use_scale`, and else 1.
    """

    def __init__(self, use_scale: bool = True, dropout: float = 0.0, **kwargs: Any) -> None:
        super().__init__(use_scale, dropout, **kwargs)

    def build(self, input_shape: Any) -> None:
        self.scale = None
        if self.use_scale:
            features = known_axis(_query_value_key(input_shape)[0], -1)
            self.scale = self.add_weight((features,), name="scale")

    def _score_sums(self, sums: Tensor) -> Tensor:
        return ops.sum(ops.tanh(sums) if self.scale is None else ops.tanh(sums) * self.scale, -1)
