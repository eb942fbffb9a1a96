"""Inputs, targets and weights for `fit` and `evaluate`, checked before any weight changes."""

from __future__ import annotations

import copy
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from pynet._typing import Array
from pynet.data.arrays import blocks_of_rows, first_failure, to_array
from pynet.graph import dtypes
from pynet.losses.targets import Targets, check_labels
from pynet.training.forward import Inputs, common_rows
from pynet.training.objective import Objective, naming
from pynet.training.ports import Columns, Field, Ports

_CLASS_LABELS = {
    Targets.CLASS_NUMBERS,
    Targets.DISTRIBUTIONS,
    Targets.PROBABILITIES,
    Targets.SIGNS,
    Targets.YES_OR_NO,
}


class Examples:
    """One array for each input of a model, and an optional target and weight for each output."""

    def __init__(self, inputs: Inputs, y: list[Field | None], weights: list[Field | None]) -> None:
        self.structure, self.x, self.y, self.weights = inputs.structure, inputs.fields, y, weights
        shapes = (None if field is None else field.array.shape[1:] for field in [*y, *weights])
        self.key: Hashable = inputs.key, *shapes
        """What examples must share to run through the same compiled step."""
        self._collect()

    def _collect(self) -> None:
        self.fields = [field for field in [*self.x, *self.y, *self.weights] if field is not None]
        self.feeds = tuple(field.array for field in self.fields)
        self.rows = common_rows(self.fields)

    def part(self, start: int, stop: int) -> Examples:
        """Return a view of some rows."""
        part = copy.copy(self)
        part.x = [field.rows(start, stop) for field in self.x]
        part.y, part.weights = (
            [f and f.rows(start, stop) for f in fields] for fields in (self.y, self.weights)
        )
        part._collect()
        return part


def read_examples(
    inputs: Inputs,
    outputs: Ports,
    y: Any,
    sample_weight: Any,
    objective: Objective,
    columns: Columns,
    caller: str,
) -> Examples:
    """Match targets and weights to the outputs, and check the labels."""
    count = len(outputs.tensors)
    float_types = [dtypes.float_for(tensor.dtype) for tensor in outputs.tensors]
    given = [None] * count if y is None else outputs.arrays(y, f"{caller}: y", required=False)
    targets = [
        None
        if value is None
        else columns.field(value, ("y", i), outputs.label(f"{caller}: y", i), float_types[i])
        for i, value in enumerate(given)
    ]
    common_rows([*inputs.fields, *filter(None, targets)])
    heads = objective.bind(outputs, [field and field.array for field in targets])
    for index, (head, field) in enumerate(zip(heads, targets, strict=True)):
        if head.loss is None and not head.reports:
            if field is not None and not any(other.loss for other in heads):
                raise ValueError(
                    f"{caller}: y was given, but the model was compiled without a loss"
                )
            targets[index] = None
        elif field is None:
            raise ValueError(
                f"{outputs.label(f'{caller}: y', index)} is missing, but output {head.name!r} has a loss or metric"
            )

    what = f"{caller}: sample_weight"
    listed = isinstance(sample_weight, list | tuple) and len(sample_weight) == count
    spread = (
        sample_weight if listed and any(map(np.ndim, sample_weight)) else [sample_weight] * count
    )
    if isinstance(sample_weight, dict):
        spread = outputs.spread(sample_weight, what, required=False)
    weights = [
        None
        if value is None or target is None
        else Field(to_array(value, what, dtype), what, dtype)
        for value, target, dtype in zip(spread, targets, float_types, strict=True)
    ]
    if sample_weight is not None and not any(weights):
        raise ValueError(f"{what} cannot be applied, as no output has a loss")
    return Examples(inputs, targets, weights)


def check_targets(examples: Examples, outputs: Ports, objective: Objective) -> None:
    """Raise for the first label that a loss or metric cannot take."""
    for index, field in enumerate(examples.y):
        if field is None:
            continue
        tensor, owner = outputs.tensors[index], f'output "{outputs.names[index]}"'
        try:
            with naming(field.what.rstrip(",")):
                for kind in sorted(objective.kinds(index), key=lambda kind: kind.value):
                    check_labels(field.array, kind, tensor.shape[-1], owner)
        except ValueError:
            field.check_finite()  # NaN is no label at all, and has a message of its own
            raise


def _class_numbers(labels: Array) -> Array | None:
    """Return the class of each sample, or None if a sample can have several."""
    if labels.ndim > 1 and labels.shape[-1] == 1:
        return labels[..., 0]
    if labels.ndim == 1:
        return labels
    if first_failure(labels, lambda block: np.isclose(block.sum(-1), 1, atol=1e-3)) is None:
        return np.concatenate([block.argmax(-1) for block in blocks_of_rows(labels)])
    return None


def weigh_classes(
    inputs: Inputs,
    examples: Examples,
    class_weight: Mapping[Any, float],
    outputs: Ports,
    objective: Objective,
) -> Examples:
    """Return the examples with their weights multiplied by those of their classes."""
    if len(examples.y) != 1 or examples.y[0] is None:
        raise ValueError("fit: class_weight needs a model with one output; use sample_weight")
    if not isinstance(class_weight, Mapping):
        raise TypeError(
            f"fit: class_weight must be a dict from class to weight, not {class_weight!r}"
        )
    field, kinds = examples.y[0], objective.kinds(0)
    numbered = Targets.CLASS_NUMBERS in kinds and field.array.shape[-1:] != (1,)
    classes = field.array if numbered else _class_numbers(field.array)
    if classes is None or first_failure(
        classes, lambda block: block == np.floor(block.astype(float))
    ):
        raise ValueError("fit: class_weight needs each sample to have one class; use sample_weight")
    units = outputs.tensors[0].shape[-1] if outputs.tensors[0].ndim > 1 else 1
    signed = classes.min() < 0
    allowed: Sequence[int] = (
        (-1, 1) if signed else range(max(units or 0, int(classes.max()) + 1, 2))
    )
    weights = np.ones(classes.shape, field.dtype)
    for label, weight in class_weight.items():
        if label not in allowed or not math.isfinite(weight):
            span = "-1 and 1" if signed else f"0..{len(allowed) - 1}"
            raise ValueError(
                f"fit: class_weight has {label!r}: {weight}, but needs finite weights for the classes {span}"
            )
        weights[classes == label] = weight
    if (given := examples.weights[0]) is not None:
        own = given.array.reshape(len(given.array), *given.array.shape[1 : weights.ndim])
        weights = (weights.T * own.T).T
    return Examples(inputs, examples.y, [Field(weights, "fit: sample_weight", field.dtype)])


def split_for_validation(
    examples: Examples, fraction: float, objective: Objective
) -> tuple[Examples, Examples]:
    """Return the first rows for training and the last for validation."""
    cut = math.floor(examples.rows * (1 - fraction))
    if not 0 < cut < examples.rows:
        raise ValueError(
            f"fit: validation_split={fraction} of {examples.rows} rows leaves one side empty"
        )
    for index, field in enumerate(examples.y):
        classes = (
            _class_numbers(field.array)
            if field and objective.kinds(index) & _CLASS_LABELS
            else None
        )
        if classes is not None and classes.ndim == 1 and _is_grouped(classes):
            raise ValueError(
                "fit: validation_split takes the last rows, but the rows are grouped by class, so training and "
                "validation would see different classes. Shuffle x and y together first, or pass validation_data."
            )
    return examples.part(0, cut), examples.part(cut, examples.rows)


def _is_grouped(classes: Array) -> bool:
    """Say whether there are several classes, each in a single run of rows."""
    firsts = np.concatenate([classes[:1], classes[1:][classes[1:] != classes[:-1]]])
    whole = (firsts == np.floor(firsts.astype(float))).all()
    return bool(whole) and 1 < len(firsts) < len(classes) and len(firsts) == len(np.unique(firsts))
