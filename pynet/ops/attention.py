"""Attention, on tensors of shape (rows, steps, heads, width)."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pynet._typing import Shape, TensorLike
from pynet.ir.dispatch import eager
from pynet.ir.leaves import as_tensor
from pynet.ir.shapes import merge_shapes
from pynet.ir.tensor import Along, Gradients, Primitive, Result, Tensor
from pynet.ops import creation, elementwise, functions, shaping
from pynet.ops.elementwise import as_float, unify, where
from pynet.ops.masks import all_of, mask_of, step_mask, unmasked, with_mask
from pynet.ops.probability import softmax, through_softmax
from pynet.ops.shaping import swapaxes

__all__ = ["dot_product_attention"]

_NOISE_STEPS = 4096  # so that a × x + b is exact in float32


class Dropping(NamedTuple):
    """Dropout on the weights, from uniform noise for each query and key, not for each pair.

    With an odd a and a b for the query and an x for the key, a pair's noise is (a × x + b) mod
    4096. That is uniform, and independent along each row and each column of the weights.
    """

    rate: float
    of_queries: Tensor
    """Of shape (rows, heads, 2, queries)."""
    of_keys: Tensor
    """Of shape (rows, heads, keys)."""


class _AttentionPrimitive(Primitive):
    """Its first inputs are query, key, value, [bias], [the noise of queries, and of keys].

    A bias has the axes (rows, heads, queries, keys), and minus infinity where it closes a pair.
    """

    causal: bool
    has_bias: bool
    dropped: int
    """Of each 4096 weights."""

    def along(self, node: Tensor, index: int, axis: int) -> Along:
        return "mixes" if axis else "maps"

    def _weights(self, inputs: Sequence[Tensor]) -> Tensor:
        return weights_of(scores_of(*inputs[:2]), inputs[3] if self.has_bias else None, self.causal)

    def _kept(self, inputs: Sequence[Tensor], x: Tensor) -> Tensor:
        if not self.dropped:
            return x
        of_queries, of_keys = inputs[3 + self.has_bias :][:2]
        noise = of_queries[:, :, 0, :, None] * of_keys[:, :, None] + of_queries[:, :, 1, :, None]
        noise -= functions.floor(noise / _NOISE_STEPS) * _NOISE_STEPS
        return where(noise < self.dropped, 0, x * (_NOISE_STEPS / (_NOISE_STEPS - self.dropped)))

    def _gradients(self, inputs: Sequence[Tensor], upstream: Tensor) -> list[Tensor]:
        """Return those of the query, the key, the value and the scores."""
        query, key, value = inputs[:3]
        weights = self._weights(inputs)
        of_scores = through_softmax(weights, self._kept(inputs, scores_of(upstream, value)))
        upstream = _by_heads(upstream, query)
        return [
            _by_steps(of_scores @ _by_heads(key, query), query),
            _by_steps(swapaxes(of_scores, 2, 3) @ _by_heads(query, query), key),
            _by_steps(swapaxes(self._kept(inputs, weights), 2, 3) @ upstream, value),
            of_scores,
        ]


class Attention(_AttentionPrimitive):
    """→ the weighted values, and statistics that only the gradient's kernel reads."""

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        query, key, value = inputs[:3]
        (rows, queries, heads, width), (_, keys, groups, _) = query.shape, key.shape
        wanted = (rows, keys, groups, width), (rows, keys, groups, None)
        if None in map(merge_shapes, (key.shape, value.shape), wanted) or (
            heads and groups is not None and heads % (groups or heads + 1)
        ):
            raise ValueError(
                f"attention: a query, key and value of shapes {query.shape}, {key.shape} and "
                f"{value.shape} don't fit (rows, queries, heads, width), (rows, keys, groups, "
                "width) and (rows, keys, groups, any), with groups that divide the heads"
            )
        pairs = rows, heads, queries, keys
        sizes = zip(inputs[3].shape if self.has_bias else pairs, pairs, strict=True)
        if any(own != 1 and merge_shapes((own,), (size,)) is None for own, size in sizes):
            raise ValueError(
                f"attention: a mask or bias of shape {inputs[3].shape} doesn't broadcast to "
                f"(rows, heads, queries, keys), which is {pairs}"
            )
        return (rows, queries, heads, value.shape[3]), query.dtype

    def further_results(self, node: Tensor) -> Sequence[tuple[Shape, str]]:
        rows, queries, heads, _ = node.shape
        return [((rows, heads, 2, queries), node.dtype)]

    def body(self, *inputs: Tensor) -> Sequence[Tensor]:
        query, _, value = inputs[:3]
        rows, queries, heads, _ = shaping.shape(query)
        output = self._kept(inputs, self._weights(inputs)) @ _by_heads(value, query)
        unread = shaping.broadcast_to(
            as_tensor(np.zeros((), query.dtype)), (rows, heads, 2, queries)
        )
        return swapaxes(output, 1, 2), unread

    def vjp(self, node: Tensor, upstream: Any, wanted: Sequence[bool]) -> Gradients:
        if upstream[0] is None:
            return ()
        if self.has_bias and wanted[3]:  # which is as large as all the scores
            *others, of_scores = self._gradients(node.inputs, upstream[0])
            return *others, shaping.sum_to(of_scores, node.inputs[3])
        op = AttentionGradient(self.causal, self.has_bias, self.dropped)
        of_query = op(*node.inputs, node, Result(1)(node), upstream[0])
        return of_query, Result(1)(of_query), Result(2)(of_query)


class AttentionGradient(_AttentionPrimitive):
    """(…, the results of `Attention`, upstream) → the gradients of the query, key and value."""

    def further_results(self, node: Tensor) -> Sequence[tuple[Shape, str]]:
        return [(x.shape, x.dtype) for x in node.inputs[1:3]]

    def body(self, *inputs: Tensor) -> Sequence[Tensor]:
        return self._gradients(inputs, inputs[-1])[:3]


def _by_heads(x: Tensor, query: Tensor) -> Tensor:
    """Return x as (rows, heads, steps, width), with a group's copy for each of its heads."""
    x = swapaxes(x, 1, 2)
    if x.shape[1] == query.shape[2] is not None:
        return x
    (rows, groups, *others), heads = shaping.shape(x), shaping.shape(query)[2]
    copies = shaping.broadcast_to(x[:, :, None], (rows, groups, heads // groups, *others))
    return shaping.reshape(copies, (rows, heads, *others))


def _by_steps(x: Tensor, like: Tensor) -> Tensor:
    """Return the gradient that goes back through `_by_heads(like)`."""
    if x.shape[1] != like.shape[2] or x.shape[1] is None:
        (rows, heads, *others), groups = shaping.shape(x), shaping.shape(like)[2]
        x = shaping.reshape(x, (rows, groups, heads // groups, *others)).sum(2)
    return swapaxes(x, 1, 2)


def scores_of(query: Tensor, key: Tensor) -> Tensor:
    """Return the product of each query with each key, as (rows, heads, queries, keys)."""
    return _by_heads(query, query) @ swapaxes(_by_heads(key, query), 2, 3)


def weights_of(scores: Tensor, bias: Tensor | None, causal: bool) -> Tensor:
    """Return the softmax over the open keys, along the last axis. With none, it is zeros."""
    is_open = None if bias is None else elementwise.not_equal(bias, -math.inf)
    if causal:
        *_, queries, keys = shaping.shape(scores)
        is_past = as_tensor(creation.tri(queries, keys, dtype="bool"))
        is_open = is_past if is_open is None else is_open & is_past
    if is_open is None:
        return softmax(scores)
    scores = scores if bias is None else scores + bias
    return where(is_open, softmax(where(is_open, scores, np.finfo(scores.dtype).min.item())), 0)


def bias_of(mask: TensorLike, bias: TensorLike, dtype: str) -> Tensor | None:
    """Return a bias that also closes the pairs at which a mask is false. Either may be None."""
    if mask is None and bias is None:
        return None
    result = elementwise.cast(as_tensor(0.0 if bias is None else bias), dtype)
    if mask is None:
        return result
    return where(elementwise.cast(as_tensor(mask), "bool"), result, -math.inf)


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor | None = None,
    causal: bool = False,
    dropping: Dropping | None = None,
) -> Tensor:
    """Return softmax(query · key + bias) · value, for floats of one type. A row of 1 broadcasts."""
    inputs = [query, key, value]
    if any(x.ndim != 4 for x in inputs) or (bias is not None and bias.ndim > 4):
        raise ValueError(
            "attention: needs tensors of shape (rows, steps, heads, width) and a mask or bias of "
            f"up to 4 axes, but got {[x.shape for x in [*inputs, bias] if x is not None]}"
        )
    rows = next((shaping.shape(x)[0] for x in inputs if x.shape[0] != 1), 1)
    inputs = [
        shaping.broadcast_to(x, (rows, *shaping.shape(x)[1:])) if x.shape[0] == 1 else x
        for x in inputs
    ]
    if bias is not None:
        bias = shaping.expand_dims(bias, range(4 - bias.ndim))
        sizes = *shaping.shape(bias)[:3], shaping.shape(key)[1]
        inputs.append(shaping.broadcast_to(bias, sizes) if bias.shape[3] == 1 else bias)
    dropped = min(round(dropping.rate * _NOISE_STEPS), _NOISE_STEPS - 1) if dropping else 0
    if dropping and dropped:
        steps = as_tensor(np.array([[2], [1]], "float32"))
        of_queries = functions.floor(dropping.of_queries * (_NOISE_STEPS / steps)) * steps
        noise = of_queries + (steps - 1), functions.floor(dropping.of_keys * _NOISE_STEPS)
        inputs += [elementwise.cast(x, query.dtype) for x in noise]
    return Attention(causal, bias is not None, dropped)(*inputs)


@eager(5, keras="nn")
def dot_product_attention(
    query: TensorLike,
    key: TensorLike,
    value: TensorLike,
    bias: TensorLike = None,
    mask: TensorLike = None,
    scale: float | None = None,
    is_causal: bool = False,
    flash_attention: bool | None = None,
    attn_logits_soft_cap: float | None = None,
) -> Tensor:
    """Return softmax(query · key × scale + bias) · value, in memory that is linear in the length.

    Each has the shape (rows, steps, heads, width), and keys and values may have fewer heads. `bias`
    and `mask` broadcast to (rows, heads, queries, keys). Padded keys get no weight, and a query
    that may attend to nothing gives 0. `scale` is 1 / √width by default, and `flash_attention`
    changes nothing. A trained bias or a soft cap needs memory for all the scores.
    """
    q, k, v = map(as_float, unify(query, key, value))
    if scale is None:
        scale = max(shaping.known_length("dot_product_attention", q, -1), 1) ** -0.5
    real_queries, *of_keys = (step_mask(mask_of(x), x) for x in (q, k, v))
    closing = bias_of(mask, bias, q.dtype)
    if (real_keys := all_of(*of_keys)) is not None:
        closing = bias_of(real_keys[:, None, None], closing, q.dtype)
    q, k, v = map(unmasked, (q * scale, k, v))
    result = attend(q, k, v, closing, is_causal)  # which checks the shapes, with a cap too
    if cap := attn_logits_soft_cap:
        weights = weights_of(functions.tanh(scores_of(q, k) / cap) * cap, closing, is_causal)
        result = swapaxes(weights @ _by_heads(v, q), 1, 2)
    return result if real_queries is None else with_mask(result, real_queries)
