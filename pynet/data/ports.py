"""A model's inputs and outputs, addressed by position or by name."""

from collections.abc import Sequence
from typing import Any

from pynet import _tree
from pynet._typing import Nested, Shape
from pynet.ir.shapes import merge_shapes, undeclared
from pynet.ir.tables import shape_of
from pynet.ir.tensor import Tensor


def fits(shape: Shape, wanted: Shape) -> bool:
    """Say whether a shape agrees with one that may have unknown sizes."""
    return merge_shapes(undeclared(wanted), shape) is not None


def adjust_last_axis(x: Any, wanted: Shape) -> Any:
    """Add or drop a last axis of size 1, if that gives an array or tensor the wanted rank."""
    if x.ndim == len(wanted) - 1 and wanted[-1] == 1:
        return x[..., None]
    return x[..., 0] if x.ndim == len(wanted) + 1 and x.shape[-1] == 1 else x


class Ports:
    """The leaves of a structure, each with a name. A dict's come sorted by key, as in Keras."""

    def __init__(self, structure: Nested, role: str, names: Sequence[str] | None = None) -> None:
        if isinstance(structure, dict):
            structure = {key: structure[key] for key in sorted(structure, key=str)}
        self.structure, self.role = structure, role
        self.tensors: list[Tensor] = _tree.flatten(structure)
        self.outline = _tree.map_leaves(lambda _: None, structure)
        """The structure without its leaves."""
        if isinstance(structure, dict) and len(structure) == len(self.tensors):
            names = list(structure)
        if not names or len(set(names)) != len(self.tensors):
            names = [f"{role}_{number + 1}" for number in range(len(self.tensors))]
        self.names = list(names)

    def spread(self, value: Any, what: str, required: bool = True) -> list[Any]:
        """Return a value for each port, from a dict by name, a list in order, or a single value."""
        if isinstance(value, dict):
            unknown, missing = value.keys() - self.names, self.names - value.keys()
            if missing and (unknown or required):  # spare keys may hold other data
                raise ValueError(
                    f"{what} has the keys {list(value)}, but the model's {self.role}s are "
                    f"{self.names}"
                )
            return [value.get(name) for name in self.names]
        if len(self.names) == 1:
            return [value]
        count = len(value) if isinstance(value, list | tuple) else 1
        if count != len(self.names):
            raise ValueError(
                f"{what} needs one entry for each of the {self.role}s {self.names}, but has {count}"
            )
        return list(value)

    def arrays(self, value: Any, what: str, required: bool = True) -> list[Any]:
        """Like `spread`, but for data, where a list around a single port's array is dropped."""
        if len(self.names) == 1 and isinstance(value, list | tuple) and len(value) == 1:
            shape, row = tuple(shape_of(value[0])), self.tensors[0].shape[1:]
            if shape and not fits(shape, row) and not fits((*shape, 1), row):  # else it is one row
                return [value[0]]
        return self.spread(value, what, required)

    def label(self, what: str, index: int) -> str:
        """Return how an error should refer to one port's part of an argument."""
        return what if len(self.names) == 1 else f"{what}[{self.names[index]!r}]"
