"""Lowering rules for attention. Other back ends compute its body."""

from pynet.compiler.cpu.lower_convolutions import RULES
from pynet.compiler.planning.rules import Context, rows_or_whole
from pynet.compiler.planning.tasks import VECTOR_COST, Task, count, dimensions
from pynet.compiler.planning.views import contiguous
from pynet.ir.tensor import Result, Tensor
from pynet.ops.attention import Attention, AttentionGradient

_SOFTMAX_COST = 24  # of a vector of scores, in multiply-adds


@RULES.lowers(Attention, AttentionGradient)
def _attention(op: Attention | AttentionGradient, node: Tensor, context: Context) -> list[Task]:
    query, _, value, *others = node.inputs
    rows, queries, heads, key_width = dimensions(query)
    _, keys, groups, value_width = dimensions(value)
    results = context.results(node)
    bias_strides: tuple[int, ...] = ()
    if op.has_bias:
        bias_strides = contiguous(others[0]).stretched(others[0].shape, others[0].shape).strides[:3]
    parameters = {
        "rows": count(query.shape[:1]), "queries": queries, "keys": keys, "heads": heads,
        "groups": max(groups, 1), "key_width": key_width, "value_width": value_width,
        "causal": op.causal, "bias_strides": bias_strides, "dropped": op.dropped,
        "statistics": len(results) > 1,
    }  # fmt: skip
    scores = rows * heads * keys * context.target.vectors(queries, node.dtype) / (1 + op.causal)
    kernel, cost = "attention", scores * (key_width + value_width + _SOFTMAX_COST) * VECTOR_COST
    if isinstance(op, AttentionGradient):
        kernel, cost = "attention_gradient", 2.5 * cost
        results = results if len(results) > 1 else [node, Result(1)(node), Result(2)(node)]
    return [Task(kernel, node.dtype, rows_or_whole(node), node.inputs, results, parameters, cost)]
