"""The graphs of what NumPy does with arrays under a gradient tape.

NumPy computes the values, as it does without a tape. Its operators, elementwise functions and a few
methods have counterparts in `pynet.ops`, through which the gradient passes.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pynet._typing import Array
from pynet.ir.recording import Recipe
from pynet.ir.tensor import library

_NAMES_IN_OPS = {
    "bitwise_and": "logical_and", "bitwise_or": "logical_or", "bitwise_xor": "logical_xor",
    "remainder": "mod",
}  # fmt: skip
_FEW = 4096
_BASIC_INDICES = frozenset({slice, int, type(None), type(...)})

Call = tuple[Recipe, Sequence[Any]]
"""A recipe, and the arrays that it takes."""


def name_in_ops(ufunc: np.ufunc) -> str:
    """Return what `pynet.ops` calls one of NumPy's elementwise functions, or would."""
    return _NAMES_IN_OPS.get(ufunc.__name__, ufunc.__name__)


@functools.lru_cache(256, typed=True)
def operation(name: str, *settings: Any) -> Recipe:
    """Return the recipe of an operation, whose last arguments are fixed."""
    return Recipe((name, *settings), lambda *tensors: getattr(library, name)(*tensors, *settings))


def opaque(name: str) -> Recipe:
    """Return the recipe of a function of NumPy's through which no gradient passes."""
    return Recipe(name, None)


def of_ufunc(name: str, args: Sequence[Any], result: Array) -> Call:
    """Return how an elementwise function has made a result."""
    if name == "power" and type(args[1]) in (int, float):
        return operation(name, args[1]), args[:1]
    # Numbers are fed, so that a factor that changes with each step compiles nothing.
    fed = [x if isinstance(x, np.ndarray) else np.array(x, result.dtype) for x in args]
    return operation(name), fed


def of_reduction(name: str, x: Array, options: Mapping[str, Any]) -> Call:
    """Return how a method such as `sum` has made a result."""
    if options.keys() - {"axis", "keepdims"}:
        return opaque(name), [x]
    return operation(name, options.get("axis"), options.get("keepdims", False)), [x]


def of_reshaping(x: Array, result: Array) -> Call:
    """Return how a result has come to hold the same elements in the same order."""
    return operation("reshape", result.shape), [x]


def of_indexing(x: Array, key: Any) -> Call:
    """Return how x[key] was made. Slices are part of the graph, where they cost next to nothing."""
    items = key if type(key) is tuple else (key,)
    # A number that picks from a row or among few may be data, such as an action, and so is fed.
    is_picked = int in map(type, items) and (type(items[0]) is int or x.size <= _FEW)
    if is_picked or not _BASIC_INDICES.issuperset(map(type, items)):
        return of_selection(x, lambda numbers: numbers[key])
    return Recipe(("get_item", repr(key)), lambda tensor: tensor[key]), [x]


def of_selection(x: Array, select: Callable[[Array], Any]) -> Call:
    """Return how some elements were picked or rearranged: as their numbers would be."""
    return operation("take"), [x, np.asarray(select(np.arange(x.size).reshape(x.shape)))]
