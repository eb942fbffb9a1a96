"""The traversals that graph passes use."""

import operator
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence

from pynet.ir.tensor import Primitive, Result, Tensor, in_order, scoped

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
        node = _on(old, replacements)
        inputs = node.inputs
        if inputs:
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


def between(inputs: Container[Tensor], roots: Iterable[Tensor]) -> list[Tensor]:
    """Return the nodes from some inputs, which are left out, up to the roots, in order."""
    nodes = in_order(roots, lambda x: () if x in inputs else x.inputs)
    return [x for x in nodes if x not in inputs]


def _on(node: Tensor, done: Mapping[Tensor, Tensor]) -> Tensor:
    """Return the node on what has become of its inputs."""
    inputs = [done[source] for source in node.inputs]
    return like(node, node.op, *inputs) if any(map(operator.is_not, inputs, node.inputs)) else node


def substitute(roots: Sequence[Tensor], replacements: Mapping[Tensor, Tensor]) -> list[Tensor]:
    """Return the roots with some tensors replaced by others of the same shapes and types."""
    done = dict(replacements)
    for node in between(replacements, roots):
        done[node] = _on(node, done)
    return [done[root] for root in roots]


def expand(
    roots: Sequence[Tensor],
    is_supported: Callable[[Primitive], bool],
    inputs: Iterable[Tensor] = (),
) -> list[Tensor]:
    """Return the roots with each primitive that isn't supported replaced by its body, if any."""
    done = {x: x for x in inputs}
    bodies: dict[Tensor, list[Tensor]] = {}
    for old in between(done, roots):
        node = done[old] = _on(old, done)
        if isinstance(node.op, Result):
            done[old] = bodies[old.inputs[0]][node.op.index] if old.inputs[0] in bodies else node
        elif (op := node.op.map_graph(lambda inner: expand(inner, is_supported))) is not node.op:
            done[old] = like(node, op, *node.inputs)
        elif node.inputs and not is_supported(node.op):
            with scoped(node.scope):
                body = node.op.body(*node.inputs)
            if body is not None:
                bodies[old] = expand(body, is_supported, node.inputs)
                done[old] = bodies[old][0]
    return [done[root] for root in roots]
