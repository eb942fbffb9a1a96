"""Parts a graph into its structure, which decides the program, and the values that it works on."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from pynet.ir import dtypes
from pynet.ir.leaves import Variable
from pynet.ir.tensor import Constant, Tensor, in_order


class Structure(NamedTuple):
    """A graph, as a key that refers to none of its values."""

    key: Hashable
    arguments: list[Tensor]
    """The variables and constants that another graph with this key may have others for."""
    nodes: list[Tensor]

    def constants(self) -> list[bytes]:
        """Return the values of the constants among the arguments."""
        return [x.op.value.tobytes() for x in self.arguments if isinstance(x.op, Constant)]


def _is_argument(constant: Constant, dtype: str) -> bool:
    """Sizes shape a program, and so do the zeros and ones that simplification removes."""
    value = constant.value
    return bool(value.ndim) or (dtype in dtypes.FLOATS and value.item() not in (0, 1))


def structure_of(inputs: Sequence[Tensor], roots: Sequence[Tensor]) -> Structure:
    """Return the structure of the graph between some inputs and roots."""
    numbers = {x: number for number, x in enumerate(inputs)}
    key: list[Any] = [(x.shape, x.dtype) for x in inputs]
    arguments, nodes = [], []
    for x in in_order(roots, lambda x: () if x in numbers else x.inputs):
        if x in numbers:
            continue
        op, numbers[x] = x.op, len(numbers)
        nodes.append(x)
        if isinstance(x, Variable) or (type(op) is Constant and _is_argument(op, x.dtype)):
            arguments.append(x)
            key.append((type(op), x.shape, x.dtype))
        else:
            key.append((op.key(), x.shape, x.dtype, *map(numbers.get, x.inputs)))
    return Structure((*key, *map(numbers.get, roots)), arguments, nodes)
