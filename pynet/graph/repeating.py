"""Refuses code that gives another graph each time it is traced, since one would be kept for good.

Comparing graphs, unlike watching a generator, finds noise from any source. It also leaves alone
what is drawn only once or from a fixed seed, and what other threads draw.
"""

from __future__ import annotations

import pickle
import random
import zlib
from collections.abc import Callable, Container, Sequence
from typing import TypeVar

import numpy as np

from pynet.graph.leaves import Constant
from pynet.graph.tensor import Tensor, in_order

_Traced = TypeVar("_Traced")
Results = list[tuple[str, Tensor]]
"""Tensors in the order of their making, each with words for the code that made it."""

_MOST_REPEATS = 100


def checksums(roots: Sequence[Tensor], known: Container[Tensor] = frozenset()) -> list[int]:
    """Return a number for each root that is equal, in any process, for the same arithmetic.

    Variables of one shape and type count as alike, unless they are among the `known` nodes.
    """
    sums: dict[Tensor, int] = {}
    for node in in_order(roots):
        if node in known:
            settings: object = id(node)
        elif isinstance(node.op, Constant):
            settings = zlib.crc32(node.op.value.tobytes())
        else:
            settings = [value for name, value in vars(node.op).items() if name != "owner"]
        described = node.op.label, settings, node.shape, node.dtype, [sums[x] for x in node.inputs]
        sums[node] = zlib.crc32(repr(described).encode())
    return [sums[root] for root in roots]


def _global_generators() -> object:
    return random.getstate(), pickle.dumps(np.random.get_state())  # noqa: NPY002


def repeatable(trace: Callable[[], _Traced], results: Callable[[_Traced], Results]) -> _Traced:
    """Return `trace()`, or raise if its results are not the same each time."""

    def roots(traced: _Traced) -> list[Tensor]:
        return [tensor for _, tensor in results(traced)]

    known = set(in_order(roots(trace())))  # the first time may build, and so may differ
    expected = checksums(roots(trace()), known)
    # A draw may only decide an `if`, and often in the same way: go on while anything is drawn.
    for _ in range(_MOST_REPEATS):
        before, traced = _global_generators(), trace()
        if (found := checksums(roots(traced), known)) != expected:
            pairs = zip(results(traced), found, expected, strict=False)
            culprit = next((name for (name, _), a, b in pairs if a != b), "the model")
            raise TypeError(
                f"{culprit} computes something else each time, but its code runs only while the "
                "model is traced, not for each batch. Draw noise with pynet.random, not with "
                "np.random or random, and keep a count in a weight with trainable=False. Make "
                "fixed random numbers in __init__ or build."
            )
        if _global_generators() == before:
            break
    return traced
