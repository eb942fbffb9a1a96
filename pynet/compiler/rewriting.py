"""The traversal that every graph pass uses."""

import operator
from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from pynet.graph.tensor import Primitive, Tensor, in_order, scoped

Uses = Counter[Tensor]
Rule = Callable[[Tensor, Uses], Tensor | None]
"""Given a node with its inputs already rewritten, returns its replacement or None."""


def like(node: Tensor, op: Primitive, *inputs: Tensor) -> Tensor:
    """Return a node that stands for `node`, but is computed in another way."""
    result = Tensor(op, inputs, node.shape, node.dtype)
    result.scope = node.scope
    return result


def count_uses(nodes: Sequence[Tensor]) -> Uses:
    """Return how often each tensor is an input."""
    return Counter([source for node in nodes for source in node.inputs])


def rewrite(roots: Sequence[Tensor], *rules: Rule) -> list[Tensor]:
    """Apply the first rule that matches each node, from the leaves up, and merge equal nodes.

    The counts of uses are a guide to what is profitable. No rule may need them to be correct.
    """
    nodes = in_order(roots)
    old_uses, uses = count_uses(nodes), Uses()
    replacements: dict[Tensor, Tensor] = {}
    known: dict[Hashable, Tensor] = {}
    for old in nodes:
        node, inputs = old, [replacements[source] for source in old.inputs]
        if inputs:
            if any(map(operator.is_not, inputs, old.inputs)):
                node = like(old, old.op, *inputs)
            node = _apply_first(rules, node, uses)
        key = node.op.key(), node.shape, node.dtype, *map(id, node.inputs)
        node = replacements[old] = known.setdefault(key, node)
        uses[node] = uses.get(node, 0) + old_uses[old] - (id(node) in map(id, inputs))
    return [replacements[root] for root in roots]


def _apply_first(rules: Sequence[Rule], node: Tensor, uses: Uses) -> Tensor:
    with scoped(node.scope):
        for rule in rules:
            if (new := rule(node, uses)) is not None:
                return new
    return node
