"""Data adapters: users' arrays as the inputs, targets and weights that a model takes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple, cast

import numpy as np

from pynet._typing import Array, Nested
from pynet.compiler.boundary import Feed
from pynet.compiler.executable import BadValueError
from pynet.compiler.sparse import SparseFeed, SparseRows
from pynet.data.arrays import first_failure, holds_arrays, is_sparse, to_sparse_rows
from pynet.data.fields import Columns, Field, common_rows, read_field
from pynet.data.ports import Ports, adjust_last_axis, fits
from pynet.data.sources import RowRange
from pynet.ir import dtypes
from pynet.ir.tables import is_table
from pynet.ir.tensor import Tensor
from pynet.losses.labels import are_weightless, check_targets
from pynet.losses.meaning import Meaning
from pynet.losses.targets import Targets
from pynet.training.objective import Head, Objective


class Data(NamedTuple):
    """The arrays of a call or of a batch, as the user gave them."""

    x: Any
    y: Any = None
    sample_weight: Any = None


class Inputs(NamedTuple):
    """One field for each input of a model, and the structure in which the model takes them."""

    outline: Nested
    fields: list[Field]
    rows: int

    @property
    def key(self) -> Hashable:
        """What inputs must share to run through the same trace."""
        return repr(self.outline), *[
            (isinstance(f.array, SparseRows), f.array.shape[1:]) for f in self.fields
        ]

    def part(self, start: int, stop: int) -> Inputs:
        """Return a view of some rows."""
        fields = [field.part(start, stop) for field in self.fields]
        return Inputs(self.outline, fields, common_rows(fields))


def read_inputs(
    x: Any,
    what: str,
    declared: Ports | None,
    dtype: str,
    known_columns: Callable[[int], list[Any] | None],
) -> Inputs:
    """Check x against the declared inputs. Without any, its arrays are all read as `dtype`."""
    if x is None:
        raise ValueError(f"{what} is missing")
    ports = declared or Ports(_outline(x), "input")
    values = ports.arrays(x, what) if declared else _pick(ports.outline, x)
    fields = []
    for index, (value, port) in enumerate(zip(values, ports.tensors, strict=True)):
        label, read_as = ports.label(what, index), port.dtype if declared else dtype
        if is_sparse(value):
            if read_as not in dtypes.FLOATS or (declared and port.ndim != 2):
                raise ValueError(
                    f"{label} is a sparse matrix, but the input is not a vector of floats"
                )
            field = Field(cast(Array, to_sparse_rows(value, label)), label, read_as)
        else:
            field = read_field(
                value, label, read_as, known_columns(index) if is_table(value) else None
            )
        fields.append(_conform(field, port) if declared else field)
    return Inputs(ports.outline, fields, common_rows(fields))


def _outline(x: Any) -> Nested:
    """Return the structure of x, in which a list of plain numbers is a single leaf."""
    if isinstance(x, dict):
        return {name: _outline(value) for name, value in x.items()}
    return list(map(_outline, x)) if isinstance(x, list | tuple) and holds_arrays(x) else None


def _pick(outline: Nested, x: Any) -> list[Any]:
    """Return the parts of x that stand at the outline's leaves."""
    if outline is None:
        return [x]
    keys = outline if isinstance(outline, dict) else range(len(outline))
    return [leaf for key in keys for leaf in _pick(outline[key], x[key])]


def _conform(field: Field, port: Tensor) -> Field:
    """Check an input against the model's, and give it the same rank."""
    array = field.array
    if array.shape == (0,):
        array = np.empty((0, *(1 if size is None else size for size in port.shape[1:])), port.dtype)
    array = adjust_last_axis(array, port.shape)
    if not fits(array.shape, port.shape):
        given, row = field.array.shape, port.shape[1:]
        is_one_row = fits(given, row) or fits((*given, 1), row)
        advice = " For one sample, pass x[None]." if is_one_row else ""
        raise ValueError(
            f'{field.what} has shape {field.array.shape}, but input "{port.name}" expects '
            f"{port.shape}.{advice}"
        )
    if field.may_lose_values:
        with np.errstate(invalid="ignore"):
            found = first_failure(array, lambda block: block.astype(port.dtype) == block)
        if found is not None:
            raise ValueError(
                f'{field.what} holds {array[found]} at row {found[0]}, but input "{port.name}" is '
                f"of type {port.dtype}"
            )
    return field if array is field.array else field._replace(array=array)


class LabelRule(NamedTuple):
    """What the loss and the metrics of an output demand of its targets."""

    feed: int
    weight_feed: int | None
    kinds: list[Targets]
    """The kinds that they must all be. Any targets will do if there is none."""
    meaning: Meaning
    classes: int | None
    owner: str

    @property
    def are_labels(self) -> bool:
        """Whether the targets name classes."""
        return any(kind.are_labels for kind in self.kinds)

    @property
    def allows_void(self) -> bool:
        """Whether some targets may be NaN, so that kernels cannot check them as they read."""
        return self.weight_feed is not None or bool(self.meaning.masks)


class Signature:
    """All about some examples but their rows. Its fields hold empty arrays, so it can be kept."""

    def __init__(
        self,
        inputs: Inputs,
        y: list[Field | None],
        weights: list[Field | None],
        output_outline: Nested,
    ) -> None:
        self.outline, self.output_outline = inputs.outline, output_outline
        self.rules: list[LabelRule] = []
        """What the step for such examples demands of their targets."""
        self.x = [_emptied(field) for field in inputs.fields]
        self.y = [field and _emptied(field) for field in y]
        self.weights = [field and _emptied(field) for field in weights]
        self.fields = _present([*self.x, *self.y, *self.weights])
        shapes = [field and field.array.shape[1:] for field in [*y, *weights]]
        self.key: Hashable = inputs.key, *shapes
        """What examples must share to run through the same compiled step."""


def _emptied(field: Field) -> Field:
    return field._replace(array=field.array[:0].copy())


def _present(fields: Iterable[Field | None]) -> list[Field]:
    return [field for field in fields if field is not None]


class Examples(NamedTuple):
    """An array for each input of a model, then an optional target and weight for each output."""

    signature: Signature
    feeds: tuple[Array, ...]
    rows: int
    first_row: int = 0
    step: Any = None
    """The step that they were checked against, which holds until users' code next gets a turn."""

    @classmethod
    def of(
        cls,
        inputs: Inputs,
        y: list[Field | None],
        weights: list[Field | None],
        output_outline: Nested,
    ) -> Examples:
        """Return the examples that these fields hold."""
        fields = _present([*inputs.fields, *y, *weights])
        feeds = tuple(field.array for field in fields)
        return cls(Signature(inputs, y, weights, output_outline), feeds, common_rows(fields))

    @property
    def fields(self) -> list[Field]:
        """The feeds, with their names."""
        pairs = zip(self.signature.fields, self.feeds, strict=True)
        return [field._replace(array=feed, first_row=self.first_row) for field, feed in pairs]

    def unpack(self) -> tuple[Inputs, list[Field | None], list[Field | None]]:
        """Return the inputs, the targets and the weights."""
        signature, fields = self.signature, iter(self.fields)
        inputs = Inputs(signature.outline, [next(fields) for _ in signature.x], self.rows)
        y = [field and next(fields) for field in signature.y]
        return inputs, y, [field and next(fields) for field in signature.weights]

    def part(self, start: int, stop: int) -> Examples:
        """Return a view of some rows."""
        feeds = tuple(feed[start:stop] for feed in self.feeds)
        return Examples(self.signature, feeds, len(feeds[0]), self.first_row + start)

    def check_values(self) -> None:
        """Raise for the first target that is not void, and that a loss or metric cannot take."""
        for rule in self.signature.rules:
            feed, weight_feed, kinds, meaning, classes, owner = rule
            y, weights = self.feeds[feed], None if weight_feed is None else self.feeds[weight_feed]
            if kinds and weights is not None and not meaning.masks:
                self._check_finite(feed, are_weightless(y, weights, meaning.axis))
            try:
                check_targets(y, kinds, classes, meaning, weights, owner)
            except ValueError as error:
                field = self.fields[feed]
                if not rule.allows_void:
                    field.check_finite()  # NaN is no label at all, and has a message of its own
                raise ValueError(f"{field.what.rstrip(',')}: {error}") from None

    def _check_finite(self, feed: int, excused: Array | None) -> None:
        y, dtype = self.feeds[feed], self.signature.fields[feed].dtype
        if (
            y.dtype.kind == "f"
            and y.size
            and not np.abs([y.min(), y.max()]).max() <= np.finfo(dtype).max
        ):
            kept = y if excused is None else np.where(excused, 0, y)
            self.fields[feed]._replace(array=kept).check_finite()


Batches = RowRange[Examples]
"""Some examples, and the rows of them that are to run in batches of one size."""


def read_examples(
    inputs: Inputs, outputs: Ports, data: Data, objective: Objective, columns: Columns, caller: str
) -> Examples:
    """Match targets and weights to the outputs."""
    _, y, sample_weight = data
    y = y if objective.needs_targets else None
    if inputs.rows > 1 and isinstance(y, list | tuple) and len(y) == 1 and len(outputs.names) == 1:
        y = y[0] if np.ndim(y[0]) else y  # with several rows, this cannot be one row's target
    targets = _read_targets(y, outputs, f"{caller}: y", columns)
    common_rows(_present([*inputs.fields, *targets]))
    heads = objective.bind(outputs, [field and field.array for field in targets])
    for index, head in enumerate(heads):
        if not head.needs_targets:
            targets[index] = None
        elif targets[index] is None:
            what = outputs.label(f"{caller}: y", index)
            raise ValueError(f"{what} is missing, but output {head.name!r} has a loss or metric")
    weights = _read_weights(sample_weight, outputs, heads, f"{caller}: sample_weight")
    return Examples.of(inputs, targets, weights, outputs.outline)


def _read_per_output(
    values: list[Any], outputs: Ports, what: str, known: list[list[Any] | None]
) -> list[Field | None]:
    return [
        None
        if value is None
        else read_field(value, outputs.label(what, i), dtypes.float_for(tensor.dtype), known[i])
        for i, (value, tensor) in enumerate(zip(values, outputs.tensors, strict=True))
    ]


def _read_targets(y: Any, outputs: Ports, what: str, columns: Columns) -> list[Field | None]:
    count = len(outputs.tensors)
    values = [None] * count if y is None else outputs.arrays(y, what, required=False)
    return _read_per_output(values, outputs, what, [columns.get(("y", i)) for i in range(count)])


def _read_weights(given: Any, outputs: Ports, heads: list[Head], what: str) -> list[Field | None]:
    """Return each output's weights. A single array serves every output that can use it."""
    count = len(heads)
    if given is None:
        return [None] * count
    listed = isinstance(given, list | tuple) and any(
        holds_arrays(entry) or (count > 1 and isinstance(entry, list)) for entry in given[:count]
    )
    if isinstance(given, dict):
        values = outputs.spread(given, what, required=False)
    elif listed and len(given) == count:
        values = list(given)
    else:
        usable = any(head.uses_weights for head in heads)
        values = [given if head.uses_weights or not usable else None for head in heads]
    for value, head in zip(values, heads, strict=True):
        if value is not None and not head.uses_weights:
            raise ValueError(
                f"{what} cannot be applied to output {head.name!r}, which has neither a loss nor "
                "a weighted metric"
            )
    return _read_per_output(values, outputs, what, [None] * count)


class BadDataError(ValueError):
    """A kernel met a value in the caller's data that it cannot accept."""


def explain_bad_data(error: BadValueError, fields: list[Field], row: int) -> BadDataError:
    """Return the error for a bad value that a kernel met in a row of the caller's data."""
    if isinstance(error.node.op, Feed | SparseFeed):
        try:
            fields[error.node.op.number].check_finite()
        except ValueError as explained:
            return BadDataError(*explained.args)
    return BadDataError(f"{error} (row {fields[0].first_row + row})")
