"""Data sets, generators and loaders: how to tell them from arrays, and how to pass over them."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from pynet import config
from pynet._core import Permutation
from pynet.data.arrays import first_leaf, holds_arrays
from pynet.ir.numeric import yields_items
from pynet.ir.tables import shape_of

Shuffler = Callable[[int], Permutation]


class PyDataset:
    """A base class for batches by number. Define `__len__` and `__getitem__`.

    Batches are made in the calling thread, so the speed hints of the constructor change nothing.
    """

    def __init__(
        self, workers: int = 1, use_multiprocessing: bool = False, max_queue_size: int = 10
    ) -> None:
        pass

    def __iter__(self) -> Iterator[Any]:
        return _by_number(self, length_of(self))

    def on_epoch_begin(self) -> None:
        """Do whatever should happen before each pass."""

    def on_epoch_end(self) -> None:
        """Do whatever should happen after each pass, such as reshuffling."""


def is_stream(x: Any, y: Any) -> bool:
    """Say whether x yields batches, instead of being the arrays themselves."""
    if isinstance(x, list):
        return y is None and holds_arrays(x) and all(isinstance(item, tuple) for item in x)
    cls: type = type(x)
    # A lazy table can be sliced, but has no batches.
    return isinstance(x, PyDataset) or (yields_items(cls) and not hasattr(cls, "collect_schema"))


def unpack(batch: Any, one_input: bool = True) -> tuple[Any, ...]:
    """Return (x,), (x, y) or (x, y, sample_weight) from a tuple or list of them, or x alone."""
    if type(batch) is not tuple:
        listed = one_input and isinstance(batch, list) and holds_arrays(batch)
        batch = tuple(batch) if listed or isinstance(batch, tuple) else (batch,)
    if not 1 <= len(batch) <= 3:
        raise ValueError(
            f"expected (x,), (x, y) or (x, y, sample_weight), but got {len(batch)} items"
        )
    parts: tuple[Any, ...] = batch
    return parts


def unpack_x_y_sample_weight(data: Any) -> tuple[Any, Any, Any]:
    """Return the three parts of what a step is given, with None for those that it lacks.

    >>> pynet.utils.unpack_x_y_sample_weight(("x", "y"))
    ('x', 'y', None)
    """
    x, y, sample_weight, *_ = *unpack(tuple(data) if isinstance(data, list) else data), None, None
    return x, y, sample_weight


def pack_x_y_sample_weight(x: Any, y: Any = None, sample_weight: Any = None) -> Any:
    """Return what a step is given for these parts: x, (x,), (x, y) or (x, y, sample_weight)."""
    if sample_weight is not None:
        return x, y, sample_weight
    if y is not None:
        return x, y
    return (x,) if isinstance(x, list | tuple) else x


def note_batch(error: Exception, number: int) -> None:
    """Add to an error the number of the batch whose rows it speaks of."""
    error.add_note(f"This concerns batch {number}, counted from 0.")


def is_numbered(batches: Any) -> bool:
    """Say whether batches are asked for by number: a data set's are, even if it can iterate."""
    is_data_set = hasattr(batches, "on_epoch_end") or not isinstance(batches, Iterable)
    return is_data_set and hasattr(batches, "__getitem__")


def length_of(batches: Any) -> int | None:
    """Return the number of batches, if they tell it."""
    name = type(batches).__name__
    if not hasattr(batches, "__len__"):
        count = getattr(batches, "num_batches", None) if is_numbered(batches) else None
        return None if count is None else config.check_count(f"{name}.num_batches", count, 0)
    try:
        count = batches.__len__()  # unlike `len`, this takes the float that np.ceil gives
    except (TypeError, NotImplementedError):  # some loaders define it only to refuse
        if is_numbered(batches):
            raise
        return None
    return config.check_count(f"the length of a {name}", count, 0)


def one_pass(batches: Any, shuffler: Shuffler | None = None, whole: bool = True) -> Iterator[Any]:
    """Yield each batch once, in the shuffler's order if they are numbered.

    If the pass must be `whole`, it is an error for an iterable to end short of its length.
    """
    if hasattr(batches, "on_epoch_begin"):
        batches.on_epoch_begin()
    length = length_of(batches)
    if length is not None and is_numbered(batches):
        yield from _by_number(batches, length, shuffler)
    elif length and whole and not isinstance(batches, Iterator):  # that may be partly used up
        yield from _counted(batches, length)
    else:
        # Without the chain, closing this generator would close the user's.
        yield from itertools.chain(batches)
    if hasattr(batches, "on_epoch_end"):
        batches.on_epoch_end()


def inputs_in(data: Any, one_input: bool = True) -> Iterator[Any]:
    """Yield the x of each batch or, if the data are arrays, those."""
    if not is_stream(data, None):
        return iter([data])
    return (unpack(batch, one_input)[0] for batch in one_pass(data))


def _by_number(batches: Any, length: int | None, shuffler: Shuffler | None = None) -> Iterator[Any]:
    numbers: Iterable[int] = itertools.count() if length is None else range(length)
    if shuffler and length:
        numbers = np.asarray(shuffler(length)).tolist()
    for number in numbers:
        try:
            batch = batches[number]
        except (StopIteration, IndexError) as error:
            if length is None:  # there is no other way to tell the end
                return
            # Either would pass for the end in a caller's loop.
            raise ValueError(
                f"{type(batches).__name__} has {length} batches by its length, but raised "
                f"{error!r} for batch {number}, counted from 0"
            ) from error
        yield batch


def _counted(batches: Any, length: int) -> Iterator[Any]:
    count = rows = 0
    for batch in batches:
        count, rows = count + 1, rows + _rows_in(batch)
        yield batch
    # The length of some iterables is that of their rows, and a list may shrink on the way.
    if count < length and rows != length and count < (length_of(batches) or 0):
        raise ValueError(
            f"{type(batches).__name__} has {length} batches by its length, but ended after "
            f"{count}. If the length is only an estimate, remove __len__ or pass a generator."
        )


def _rows_in(batch: Any) -> int:
    return int(shape[0]) if (shape := shape_of(first_leaf(batch))) else 0
