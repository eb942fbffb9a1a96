"""Makes one array of sequences of unequal length."""

import array
import contextlib
from collections.abc import Mapping, Sized
from typing import Any

import numpy as np

from pynet import config
from pynet._typing import Array
from pynet.ir import tables


def pad_sequences(
    sequences: Any,
    maxlen: int | None = None,
    dtype: Any = "int32",
    padding: str = "pre",
    truncating: str = "pre",
    value: Any = 0.0,
) -> Array:
    """Bring sequences to the length `maxlen`, or that of the longest, as the rows of an array.

    With "pre" they are filled with `value` or cut at the start, and with "post" at the end. Their
    items may be vectors. A value that `dtype` cannot hold is an error, though floats may round.

    >>> pynet.utils.pad_sequences([[1, 2, 3], [4]], maxlen=2).tolist()
    [[2, 3], [0, 4]]
    """
    config.check_choice("padding", padding, "pre", "post")
    config.check_choice("truncating", truncating, "pre", "post")
    rows = _listed(sequences)
    lengths = np.fromiter(map(len, rows), int, len(rows))
    width = lengths.max(initial=0) if maxlen is None else config.check_count("maxlen", maxlen, 0)
    for index in np.flatnonzero(lengths > width).tolist():
        row = rows[index]
        rows[index] = row[len(row) - width :] if truncating == "pre" else row[:width]
    items = _joined([row for row in rows if len(row)], np.dtype(dtype), "the sequences hold")
    fill = _joined([[value]], np.dtype(dtype), "the padding's value is")
    shape = items.shape[1:] if len(items) else fill.shape[1:]
    if fill.size != 1 and fill.shape[1:] != shape[1 - fill.ndim :]:
        raise ValueError(
            f"pad_sequences: a value of shape {fill.shape[1:]} can't pad items of shape {shape}"
        )
    result = np.empty((len(rows), width, *shape), np.result_type(items, fill))
    result[...] = fill[0]
    is_item = np.arange(width) < lengths[:, None]
    result[is_item[:, ::-1] if padding == "pre" else is_item] = items.reshape(len(items), *shape)
    return result


def _is_sequence(kind: type) -> bool:
    is_indexed = issubclass(kind, Sized) and hasattr(kind, "__getitem__")
    return is_indexed and not issubclass(kind, str | bytes | Mapping | np.generic)


def _listed(sequences: Any) -> list[Any]:
    sequences = sequences.to_numpy() if tables.is_table(sequences) else sequences
    if not isinstance(sequences, Sized) or not np.iterable(sequences):
        raise TypeError(f"pad_sequences: needs a list of sequences, not {sequences!r:.60}")
    rows = list(sequences)
    if not all(map(_is_sequence, set(map(type, rows)))):
        index = next(i for i, row in enumerate(rows) if not _is_sequence(type(row)))
        raise TypeError(
            f"pad_sequences: row {index} is {rows[index]!r:.60}, but must be a list or an array. "
            "Put a single sequence in a list, and turn text into ids first."
        )
    return rows


def _concatenate(rows: list[Any]) -> Array:
    ids = array.array("q")  # it reads lists of integers three times as fast as NumPy does
    try:
        for row in rows:
            ids.fromlist(row)
    except (TypeError, OverflowError):
        return np.concatenate(rows)
    return np.asarray(ids)


def _joined(rows: list[Any], dtype: np.dtype[Any], subject: str) -> Array:
    """Return the items of all rows, one after another."""
    if not rows:
        return np.empty(0, dtype)
    try:
        items = _concatenate(rows)
    except ValueError as error:
        raise ValueError(f"pad_sequences: {subject} items of unequal shape") from error
    # Joining makes text of numbers beside text, and rounds long integers beside floats.
    may_be_rounded = items.dtype == float and dtype.kind in "iu" and (abs(items) >= 2**53).any()
    if may_be_rounded or items.dtype.kind in "SU" or dtype.kind == "O":
        items = np.concatenate([np.asarray(row, object) for row in rows])
    if (result := _converted(items, dtype)) is not None:
        return result
    items = items.ravel()
    while len(items) > 1:  # halving finds the first bad item without a loop over all
        first, second = np.array_split(items, 2)
        items = first if _converted(first, dtype) is None else second
    item = items.item()
    raise ValueError(
        f"pad_sequences: {subject} {item!r:.60}, which {dtype} cannot hold. "
        f'Pass dtype="{_type_for(item, dtype)}".'
    )


def _converted(items: Array, dtype: np.dtype[Any]) -> Array | None:
    """Return the items in a type, or None if that changes one by more than a float's rounding."""
    if dtype.kind in "SU":
        text = items.astype(dtype)
        return text if (text == items.astype(dtype.kind)).all() else None
    if items.dtype == dtype:
        return items
    if items.dtype.kind not in "biufO":
        return None
    if items.dtype.kind in "iu" and dtype.kind in "iu":  # the usual case, with no temporaries
        limits = np.iinfo(dtype)
        fits = limits.min <= items.min(initial=0) and items.max(initial=0) <= limits.max
        return items.astype(dtype) if fits else None
    with contextlib.suppress(ValueError, TypeError, OverflowError), np.errstate(all="ignore"):
        result = items.astype(dtype)
        if items.dtype.kind == "f" and dtype.kind in "fc":
            same = np.isinf(result) == np.isinf(items)
        elif items.dtype.kind == "O" and dtype.kind in "fc":
            same = (result == items) | np.vectorize(isinstance)(items, float)
        else:  # NumPy compares an integer with a float in float64, which may round both alike
            same = (result == items) & (result.astype(items.dtype) == items)
        return result if same.all() else None
    return None


def _type_for(item: Any, failed: np.dtype[Any]) -> str:
    """Return the name of a type that holds an item."""
    if isinstance(item, float):
        return "float64" if failed.kind == "f" or abs(item) > 2**24 else "float32"
    return np.asarray(item).dtype.name if isinstance(item, int) else "object"
