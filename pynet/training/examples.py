"""Inputs, targets and weights for `fit` and `evaluate`, checked before any weight changes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from pynet._typing import Array
from pynet.data.arrays import first_failure, holds_arrays
from pynet.data.fields import Columns, Field, common_rows, read_field
from pynet.graph import dtypes
from pynet.losses.targets import Targets, check_labels
from pynet.training.inputs import Inputs
from pynet.training.objective import Head, Objective
from pynet.training.ports import Ports


class LabelRule(NamedTuple):
    """What the loss and the metrics of an output demand of its targets."""

    feed: int
    kinds: list[Targets]
    """The kinds of class label that they must all be. Any targets will do if there is none."""
    axis: int
    classes: int | None
    owner: str


class Form:
    """All about some examples but their rows. Its fields hold empty arrays, so it can be kept."""

    def __init__(
        self,
        inputs: Inputs,
        y: list[Field | None],
        weights: list[Field | None],
        rules: list[LabelRule],
    ) -> None:
        self.outline, self.rules = inputs.outline, rules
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

    form: Form
    feeds: tuple[Array, ...]
    rows: int
    first_row: int = 0

    @classmethod
    def of(
        cls,
        inputs: Inputs,
        y: list[Field | None],
        weights: list[Field | None],
        rules: list[LabelRule],
    ) -> Examples:
        """Return the examples that these fields hold."""
        fields = _present([*inputs.fields, *y, *weights])
        feeds = tuple(field.array for field in fields)
        return cls(Form(inputs, y, weights, rules), feeds, common_rows(fields))

    @property
    def fields(self) -> list[Field]:
        """The feeds, with their names."""
        pairs = zip(self.form.fields, self.feeds, strict=True)
        return [field._replace(array=feed, first_row=self.first_row) for field, feed in pairs]

    def unpack(self) -> tuple[Inputs, list[Field | None], list[Field | None]]:
        """Return the inputs, the targets and the weights."""
        form, fields = self.form, iter(self.fields)
        inputs = Inputs(form.outline, [next(fields) for _ in form.x], self.rows)
        y = [field and next(fields) for field in form.y]
        return inputs, y, [field and next(fields) for field in form.weights]

    def part(self, start: int, stop: int) -> Examples:
        """Return a view of some rows."""
        feeds = tuple(feed[start:stop] for feed in self.feeds)
        return Examples(self.form, feeds, len(feeds[0]), self.first_row + start)

    def check_values(self) -> None:
        """Raise for the first label that a loss or metric cannot take, or a negative weight."""
        for feed, kinds, _, classes, owner in self.form.rules:
            try:
                for kind in kinds:
                    check_labels(self.feeds[feed], kind, classes, owner)
            except ValueError as error:
                field = self.fields[feed]
                field.check_finite()  # NaN is no label at all, and has a message of its own
                raise ValueError(f"{field.what.rstrip(',')}: {error}") from None
        for feed in range(len(self.form.x) + len(self.form.rules), len(self.feeds)):
            if self.feeds[feed].min(initial=0) < 0:
                _refuse_negative(self.fields[feed])


def _refuse_negative(weights: Field) -> None:
    if found := first_failure(weights.array, lambda block: block >= 0):
        raise ValueError(
            f"{weights.what} holds {weights.array[found]:g} at row {found[0]}, but a weight cannot "
            "be negative. For a signed factor, such as a reward, pass it in y to your own loss."
        )


def read_examples(
    inputs: Inputs,
    outputs: Ports,
    y: Any,
    sample_weight: Any,
    objective: Objective,
    columns: Columns,
    caller: str,
) -> Examples:
    """Match targets and weights to the outputs."""
    if inputs.rows > 1 and isinstance(y, list | tuple) and len(y) == 1 and len(outputs.names) == 1:
        y = y[0] if np.ndim(y[0]) else y  # with several rows, this cannot be one row's target
    targets = _read_targets(y, outputs, f"{caller}: y", columns)
    common_rows(_present([*inputs.fields, *targets]))
    heads = objective.bind(outputs, [field and field.array for field in targets])
    if y is not None and not any(head.needs_targets for head in heads):
        raise ValueError(f"{caller}: y was given, but the model was compiled without a loss")
    rules, feed = [], len(inputs.fields)
    for index, (head, tensor) in enumerate(zip(heads, outputs.tensors, strict=True)):
        if not head.needs_targets:
            targets[index] = None
            continue
        if (target := targets[index]) is None:
            what = outputs.label(f"{caller}: y", index)
            raise ValueError(f"{what} is missing, but output {head.name!r} has a loss or metric")
        meaning = head.meaning((None, *target.array.shape[1:]), tensor)
        classes = tensor.shape[meaning.axis] if tensor.ndim > 1 else 1
        owner = f'output "{head.name}"'
        rules.append(LabelRule(feed, head.label_kinds(meaning), meaning.axis, classes, owner))
        feed += 1
    weights = _read_weights(sample_weight, outputs, heads, f"{caller}: sample_weight")
    return Examples.of(inputs, targets, weights, rules)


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
