"""What Python gets when it asks a tensor for its value, as with `float(x)`, `if x` or `print(x)`.

A tensor has one if it depends on no placeholder, or if it is in an eager trace. That is an ordinary
trace which knows its inputs' values, and computes any other from them when it is asked.
"""

from typing import Any

import numpy as np

from pynet import _tree
from pynet._tracebacks import users_line
from pynet._typing import Array, Nested
from pynet.graph.evaluation import evaluate
from pynet.ir import recipes, recording, tracing
from pynet.ir.calls import call_behind
from pynet.ir.leaves import Assigned, Variable, as_tensor
from pynet.ir.readings import Origin, advice_on, marked, noted, reading
from pynet.ir.recording import Recipe
from pynet.ir.rewriting import between
from pynet.ir.tensor import Deferred, Placeholder, Tensor, in_order

_ADVICE = "Use the variable itself, or .numpy() if you mean its present value"


class NoValueError(TypeError):
    """Code has asked for the value of a tensor that has none."""


def _refusal(x: Tensor, problem: str) -> str:
    cure = (
        "To give tensors values, at a cost in speed, compile with run_eagerly=True, or leave out "
        "pynet.function"
        if tracing.current() is not None
        else "A tensor of an eager step has its value only within that step: keep its numpy()"
    )
    return f"{x!r} is symbolic{problem}. That is in {users_line()}. {cure}."


def is_eager() -> bool:
    """Say whether the current trace has values."""
    return (trace := tracing.current()) is not None and trace.values is not None


def peek(x: Tensor) -> Array | None:
    """Return a tensor's value in an eager trace, or None if it has none there."""
    if (trace := tracing.current()) is None or (given := trace.values) is None:
        return None
    if (x := as_tensor(x)) not in trace.seen:
        nodes = in_order([x], lambda node: () if node in given else node.inputs)
        feeds = {node: given[node] for node in nodes if node in given}
        feeds |= {y: y.op.source.value() for y in nodes if isinstance(y.op, Deferred)}
        if any(isinstance(node.op, Placeholder) and node not in feeds for node in nodes):
            return None
        with tracing.Untraced():
            trace.seen[x] = np.array(feeds[x] if x in feeds else evaluate(x, feeds, draws=False))
    return trace.seen[x].copy()


def has_placeholders(x: Tensor) -> bool:
    """Say whether a tensor depends on anything that must be fed."""
    return any(isinstance(node.op, Placeholder) for node in in_order([x]))


def value(x: Tensor) -> Array:
    """See `Tensor.numpy`."""
    if (found := peek(x)) is not None:
        return found
    if tracing.current() is not None and has_placeholders(x):
        raise NoValueError(_refusal(x, ", so it has no numpy()"))
    return x.eval()


def truth(x: Tensor) -> Array:
    """Return the value by which Python tests a tensor."""
    if (found := peek(x)) is not None:
        return found
    if tracing.current() is None and not has_placeholders(x):
        return x.numpy()
    problem = (
        ", so Python's `if`, `and`, `or` and `not` cannot test it. Use ops.where or the operators "
        "&, | and ~"
    )
    raise NoValueError(_refusal(x, problem))


def read(x: Tensor, function: str = "", dtype: Any = None, is_plain: bool = False) -> Array:
    """Return a tensor's value for NumPy's function of that name, or for Python if `is_plain`."""
    if (found := peek(x)) is None:
        # In a trace, the value would be frozen into the program.
        if tracing.current() is not None or has_placeholders(x):
            kind = NoValueError if is_plain else TypeError
            raise kind(_refusal(x, f": use {advice_on(function)}"))
        found = x.numpy()
    variables = frozenset(node for node in in_order([x]) if isinstance(node, Variable))
    advice = f"Use {advice_on(function)}, or .numpy() if you mean its present value"
    result: Array = marked(np.asarray(found, dtype), Origin(variables, advice))
    return result


def value_after_step(x: Tensor) -> Any:
    """Return the value of a tensor that is made of deferred ones, variables and constants."""
    if isinstance(x.op, Deferred):
        return x.op.source.value()
    return x.eval({y: y.op.source.value() for y in in_order([x]) if isinstance(y.op, Deferred)})


def is_deferred(x: Any) -> bool:
    """Say whether `value_after_step` can compute a tensor, and no step can."""
    nodes = in_order([x]) if isinstance(x, Tensor) else []
    return {type(y.op) for y in nodes if isinstance(y.op, Placeholder)} == {Deferred}


def refuse_deferred(roots: list[Tensor]) -> None:
    """Raise if a step would have to compute with a value that exists only after it."""
    for node in between((), roots):
        if isinstance(node.op, Deferred):
            raise ValueError(
                f"the result of metric {node.op.source.name!r}, taken in {node.name}, is known "
                "only after the step. It can be returned, but not combined with the batch or "
                "assigned. Keep a running figure that the step needs in a variable."
            )


def settled(values: Nested) -> Nested:
    """Under a tape, return arrays that it can follow in place of all tensors that have values."""
    return _tree.map_leaves(_settled, values)


def _settled(x: Any) -> Any:
    if not isinstance(x, Tensor):
        return x
    if isinstance(x, Variable):
        now = reading(x.numpy(), Origin(frozenset([x]), _ADVICE))
        now.setflags(write=False)
        return noted(
            (Recipe(("variable", id(x)), lambda fed: Assigned()(fed, x), (x,)), [now]), now
        )
    known = {y: array for history in recording.current() for y, array in history.arrays.items()}
    if x in known:
        return known[x]
    if has_placeholders(x):
        return x
    _refuse_outdated(nodes := in_order([x]))
    sources = [known[node] for node in nodes if node in known]
    with recording.Paused():
        array = x.numpy()
    array = noted((recipes.opaque(""), sources), array)
    for history in recording.current():
        history.arrays[x] = array
    return array


def _refuse_outdated(nodes: list[Tensor]) -> None:
    """Raise if a formula of variables could mean their present values or their earlier ones."""
    for call in filter(None, map(call_behind, nodes)):
        for variable, version in call.versions:
            if variable.version != version:
                raise ValueError(
                    f"a tensor in {users_line()} was made from {variable!r}, which has changed "
                    "since. Outside a tape, an operation on variables gives a formula, not a "
                    "value. To keep the value, call .numpy() on it at once. For the present one, "
                    "write the formula here."
                )
