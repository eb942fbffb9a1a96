"""Checks of data that depend on what the model does with it: class labels, and large ids."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from pynet import config
from pynet._typing import Array
from pynet.data.arrays import blocks_of_rows, first_failure
from pynet.data.fields import Field
from pynet.ir import dtypes
from pynet.ir.rewriting import between
from pynet.ir.tensor import Alias, Tensor
from pynet.losses.meaning import Meaning
from pynet.losses.targets import Targets
from pynet.metrics.choice import is_one_hot
from pynet.ops.elementwise import Cast
from pynet.ops.lookup import Take
from pynet.ops.slicing import Cut, Slice
from pynet.training.adapters import Examples, LabelRule

_EXACT_UP_TO = {"float32": 2**24, "float64": 2**53}
_FEWEST_TO_JUDGE = 10  # rows of a class, below which chance could put them all on one side


def _class_numbers(labels: Array, rule: LabelRule) -> Array | None:
    """Return the class of each sample, or None if the labels don't give each exactly one."""
    axis = rule.meaning.axis
    if labels.ndim > 1 and labels.shape[axis] == 1:
        labels = labels.squeeze(axis)
    elif labels.ndim > 1 and Targets.CLASS_NUMBERS not in rule.kinds:
        # A sample without a class is void.
        if first_failure(
            labels, lambda y: np.isclose(y.sum(axis), 1, atol=1e-3) | ~_has_class(y, axis)
        ):
            return None
        return np.concatenate([block.argmax(axis) for block in blocks_of_rows(labels)])
    if Targets.PROBABILITIES in rule.kinds and labels.dtype.kind == "f":
        return np.round(labels)  # a soft label counts for its likelier class
    is_whole = labels.dtype.kind != "f" or not first_failure(labels, lambda y: ~(np.floor(y) < y))
    return labels if is_whole else None


def _has_class(labels: Array, axis: int) -> Array:
    return np.asarray(np.abs(labels, dtype=float).sum(axis) > 0)


def _evident_classes(labels: Array, rule: LabelRule) -> Array | None:
    """Return the class of each row if the loss or the labels themselves say that these are such."""
    if rule.are_labels or is_one_hot(labels, rule.meaning.axis):
        classes = _class_numbers(labels, rule)
    elif labels.size == len(labels) and labels.min() >= -1:
        in_range = labels.max() < max(rule.classes or 0, 2)
        classes = _class_numbers(labels.ravel(), rule) if in_range else None
    else:
        return None
    return classes if classes is not None and classes.ndim == 1 else None


def weigh_classes(
    examples: Examples, class_weight: Mapping[Any, Any], outputs: list[str], caller: str
) -> Examples:
    """Return the examples with their weights multiplied by those of their classes."""
    what, (inputs, y, weights) = f"{caller}: class_weight", examples.unpack()
    if not isinstance(class_weight, Mapping):
        raise TypeError(f"{what} must be a dict from class to weight, not {class_weight!r}")
    judged = [index for index, target in enumerate(y) if target is not None]
    by_feed = {rule.feed: rule for rule in examples.signature.rules}
    rules = {
        index: by_feed.get(feed) or LabelRule(feed, None, [], Meaning(), None, "")
        for feed, index in enumerate(judged, len(inputs.fields))
    }
    numbers = {outputs[index]: index for index in judged}
    if not any(isinstance(table, Mapping) for table in class_weight.values()):
        if len(y) != 1 or not judged:
            raise ValueError(
                f"{what} needs a model with one output and a loss, or a dict for each of some "
                f"outputs, by their names: {list(numbers)}"
            )
        class_weight = {outputs[0]: class_weight}
    for name, table in class_weight.items():
        if name not in numbers or not isinstance(table, Mapping | None):
            raise ValueError(
                f"{what} has the key {name!r}, but takes a dict for any of {list(numbers)}"
            )
        if table is not None:
            index = numbers[name]
            weights[index] = _weighted(
                cast(Field, y[index]), weights[index], table, rules[index], what
            )
    return Examples.of(inputs, y, weights, examples.signature.layout)


def _weighted(
    target: Field, given: Field | None, table: Mapping[Any, float], rule: LabelRule, what: str
) -> Field:
    if (classes := _class_numbers(target.array, rule)) is None:
        raise ValueError(f"{what} needs each sample to have one class; use sample_weight")
    product = np.ones(classes.shape, dtypes.float_for(target.dtype))
    for label, weight in table.items():
        factor = config.check_range(f"{what}[{label!r}]", weight, 0, below=True)
        if label is None or label != rule.meaning.ignored:
            _check_is_class(label, classes, rule, what)
        product[classes == label] = factor
    if given is not None:
        given.check_finite()
        own = given.array.reshape(len(product), *given.array.shape[1 : product.ndim])
        product = (product.T * own.T).T
    return Field(product, what, dtypes.float_for(target.dtype))


def _check_is_class(label: Any, classes: Array, rule: LabelRule, what: str) -> None:
    """Refuse a key that could match no label. A class that these rows happen to lack is fine."""
    if isinstance(label, str) or not hasattr(label, "__float__") or float(label) % 1:
        raise ValueError(f"{what} has the key {label!r}, but needs class numbers as keys")
    if not rule.are_labels:
        return
    allowed: Any = range(max(rule.classes or 2**31, 2))
    if {kind for kind in rule.kinds if kind.are_labels} <= {Targets.SIGNS, Targets.YES_OR_NO}:
        lowest = classes.min()
        allowed = (-1, 1) if lowest < 0 else allowed if lowest == 0 else (-1, *allowed)
    if int(label) not in allowed:
        span = f"0..{allowed[-1]}" if isinstance(allowed, range) else f"{allowed}"
        raise ValueError(f"{what} has the key {label!r}, but the classes are {span}")


def validation_cut(examples: Examples, fraction: float, shuffles: bool) -> int:
    """Return the first of the last rows, which are held out. Raise if that would be useless.

    Without shuffling, the order of the rows is meant, as that of time is.
    """
    cut = math.floor(examples.rows * (1 - fraction))
    if not 0 < cut < examples.rows:
        raise ValueError(
            f"fit: validation_split={fraction} of {examples.rows} rows leaves one side empty"
        )
    for rule in examples.signature.rules if shuffles else ():
        if (classes := _evident_classes(examples.feeds[rule.feed], rule)) is None:
            continue
        if _is_grouped(classes) or _holds_out_whole_classes(classes, cut):
            raise ValueError(
                "fit: validation_split takes the last rows, but the rows are grouped by class, so "
                "training and validation would see different classes. Shuffle x and y together "
                "first only if their order means nothing. If they are a time series, pass "
                "shuffle=False to keep this split, or pass validation_data."
            )
    return cut


def _is_grouped(classes: Array) -> bool:
    """Say whether there are several classes, each in a single run of rows."""
    firsts = np.concatenate([classes[:1], classes[1:][classes[1:] != classes[:-1]]])
    return 1 < len(firsts) < len(classes) and len(firsts) == len(np.unique(firsts))


def _holds_out_whole_classes(classes: Array, cut: int) -> bool:
    """Say whether most rows after the cut are of classes that hardly occur before it."""
    _, numbers, totals = np.unique(classes, return_inverse=True, return_counts=True)
    held = np.bincount(numbers[cut:], minlength=len(totals))
    fair_share = totals * (cut / len(classes))
    starved = (totals >= _FEWEST_TO_JUDGE) & (totals - held < fair_share / 10)
    return bool(held[starved].sum() > held.sum() / 2)


# Large whole numbers are refused where a model would round them and then use every digit, as in
# `ids % 1000`. Elsewhere rounding is harmless: a timestamp that meets a Dense layer may be a float.


class Flow(NamedTuple):
    """How the values of a feed, or of a slice of it, have reached a node."""

    number: int
    cuts: tuple[Cut, ...] = ()
    rounded_to: str | None = None
    """The narrowest float type that has held them."""
    moved: bool = False
    shifted: bool = False


def exact_uses(feeds: Sequence[Tensor], roots: Sequence[Tensor]) -> set[Flow]:
    """Return the flows that pass through a float, and end where every digit counts."""
    flows = {x: {_held_in(Flow(number), x.dtype)} for number, x in enumerate(feeds)}
    found: set[Flow] = set()
    for node in between(flows, roots):
        arriving = {flow for x in node.inputs for flow in flows.get(x, ())}
        if isinstance(node.op, Take):  # a rounded index that is used as it came is out of range
            found |= {flow for flow in flows.get(node.inputs[1], ()) if flow.shifted}
        elif arriving and (digits := node.op.digits(node)) == "needs":
            found |= arriving
        elif arriving and digits:
            flows[node] = {_through(node, flow, digits == "shifts") for flow in arriving}
    return {flow for flow in found if flow.rounded_to}


def _held_in(flow: Flow, dtype: str) -> Flow:
    narrows = dtype in dtypes.FLOATS and flow.rounded_to != "float32" and not flow.shifted
    return flow._replace(rounded_to=dtype) if narrows else flow


def _through(node: Tensor, flow: Flow, shifts: bool) -> Flow:
    if isinstance(node.op, Cast | Alias):
        return _held_in(flow, node.dtype)
    cuts = node.op.cuts if isinstance(node.op, Slice) and not flow.moved else flow.cuts
    return flow._replace(cuts=cuts, moved=True, shifted=flow.shifted or shifts)


def could_round(field: Field) -> bool:
    """Say whether an array's type holds whole numbers that float32 doesn't."""
    return isinstance(field.array, np.ndarray) and not np.can_cast(field.array.dtype, "float32")


def check_exact(fields: list[Field], flows: Iterable[Flow], cure: str) -> set[int]:
    """Raise for the first large number that doesn't survive a flow. Return the fields looked at."""
    risky = [flow for flow in flows if could_round(fields[flow.number])]
    for number, cuts, dtype, *_ in risky:
        values = fields[number].array[:, *(slice(*cut) for cut in cuts[1:])]
        if (found := first_failure(values, functools.partial(_survives, str(dtype)))) is not None:
            raise ValueError(
                f"{fields[number].what} holds {values[found]} at row {found[0]}, which the model "
                f"would round to {dtype} and then use as a whole number. {cure}"
            )
    return {flow.number for flow in risky}


def _survives(dtype: str, block: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        rounded = block.astype(dtype)
        large = np.isfinite(rounded) & (np.abs(rounded) >= _EXACT_UP_TO[dtype])
        return np.asarray(~large | (rounded.astype(block.dtype) == block))
