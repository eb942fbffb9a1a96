"""The record that a call of a layer or an operation leaves on its results, outside a trace.

A functional model follows these records to make the same calls again, and files describe them.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pynet import _tree
from pynet._typing import Nested
from pynet.ir.rewriting import substitute
from pynet.ir.tensor import Alias, Tensor, in_order

_numbers = itertools.count()


class Call:
    """A layer or a public operation, with its arguments."""

    updates: Mapping[Any, Tensor] = {}
    """The new values that it gave to variables."""
    versions: Sequence[tuple[Any, int]] = ()
    """The variables among an operation's arguments, each with the version that it had."""
    results = 1
    """How many values it returned."""

    def __init__(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.function, self.args, self.kwargs = function, args, kwargs
        self.number = next(_numbers)

    @property
    def sources(self) -> list[Tensor]:
        """The tensors among the arguments."""
        return [x for x in _tree.flatten((self.args, self.kwargs)) if isinstance(x, Tensor)]

    def mark(self, results: Nested) -> Nested:
        """Return the results with this record on them. Leaves, such as constants, need none."""
        if type(results) is Tensor:
            return self._marked(results, 0)
        self.results = len(leaves := _tree.flatten(results))
        return _tree.unflatten(results, map(self._marked, leaves, range(len(leaves))))

    def _marked(self, x: Any, index: int) -> Any:
        if isinstance(x, Tensor) and (x.inputs or x.call):
            x = x if x.call is None else Alias()(x)  # it returned an argument
            x.call = self, index
        return x


def call_behind(x: Tensor) -> Call | None:
    """Return the call that returned a tensor, if that is known."""
    return x.call[0] if x.call else None


def made_from(x: Tensor) -> Sequence[Tensor]:
    """Return the tensors that x was made from, taking a call as one step."""
    return call.sources if (call := call_behind(x)) else x.inputs


def ancestry(tensors: Iterable[Tensor]) -> list[Tensor]:
    """Return these tensors and all that they or their calls refer to, each after its sources."""
    return in_order(tensors, lambda x: (*made_from(x), *x.inputs))


def updates_behind(nodes: Iterable[Tensor]) -> dict[Any, Tensor]:
    """Return what the calls behind these nodes assign, as if they had run one after another."""
    calls = {call for call in map(call_behind, nodes) if call and call.updates}
    updates: dict[Any, Tensor] = {}
    for call in sorted(calls, key=lambda call: call.number):
        values = substitute(list(call.updates.values()), updates)
        updates = updates | dict(zip(call.updates, values, strict=True))
    return updates
