"""Takes out of loops whatever no result depends on."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from pynet.ir.loops import Scan, results_of
from pynet.ir.rewriting import like, substitute
from pynet.ir.tensor import Result, Tensor, in_order


def prune_loops(roots: Sequence[Tensor]) -> list[Tensor]:
    """Return the roots with loops that have only the results and inputs that are needed."""
    nodes = in_order(roots)
    if not any(isinstance(x.op, Scan) for x in nodes):
        return list(roots)
    live, used, loops = set(roots), defaultdict[Tensor, set[int]](set), {}
    for node in filter(live.__contains__, reversed(nodes)):
        if isinstance(node.op, Result):
            used[node.inputs[0]].add(node.op.index - 1)
        if isinstance(node.op, Scan):
            loops[node] = _Pruned(node, node.op, used[node])
        live.update(loops[node].inputs if node in loops else node.inputs)

    done: dict[Tensor, Tensor] = {}
    for node in filter(live.__contains__, nodes):
        if node in loops:
            loops[node].rebuild(done)
        elif isinstance(node.op, Result) and node.inputs[0] in loops:
            done[node] = loops[node.inputs[0]].results[node.op.index - 1]
        else:
            inputs = [done[x] for x in node.inputs]
            done[node] = like(node, node.op, *inputs) if inputs else node
    return [done[root] for root in roots]


class _Pruned:
    """What remains of a loop, of whose results only those with some numbers are used."""

    def __init__(self, node: Tensor, op: Scan, used: set[int]) -> None:
        self._node, count = node, len(op.carries)
        self._outputs = {i: op.roots[i] for i in sorted(used) if i >= count}
        updates = dict(zip(op.carries, op.updates, strict=True))
        ends = [*(op.carries[i] for i in used if i < count), *self._outputs.values()]
        reached = set(in_order(ends, lambda x: [updates[x]] if x in updates else x.inputs))
        if op.length is None:
            reached.add(op.items[0])  # which tells the length
        self._carried = [i for i, x in enumerate(op.carries) if x in reached]
        carries, items, invariants = (
            tuple(x for x in group if x in reached) for group in op.split(op.parameters)
        )
        outputs = tuple(dict.fromkeys(self._outputs.values()))
        kept = carries, items, invariants, tuple(map(updates.__getitem__, carries)), outputs
        self._op = Scan(*kept, op.length, op.reverse)
        self.inputs = [x for x, p in zip(node.inputs, op.parameters, strict=True) if p in reached]
        self.results: dict[int, Tensor] = {}

    def rebuild(self, done: dict[Tensor, Tensor]) -> None:
        """Fill `results`, on what has become of the inputs. A sequence is read only once."""
        op = self._op
        starts, sequences, invariants = op.split([done[x] for x in self.inputs])
        items = dict(zip(sequences, op.items, strict=True))
        merged = {item: items[x] for x, item in zip(sequences, op.items, strict=True)}
        new = dataclasses.replace(op, items=tuple(items.values()))
        loop = new.map_graph(lambda roots: substitute(roots, merged))(*starts, *items, *invariants)
        loop.scope = self._node.scope
        finals, stacks = results_of(loop)
        by_output = dict(zip(op.outputs, stacks, strict=True))
        self.results = dict(zip(self._carried, finals, strict=True))
        self.results |= {i: by_output[x] for i, x in self._outputs.items()}
