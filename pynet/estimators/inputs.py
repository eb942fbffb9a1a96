"""Reads and checks what every estimator is given: rows, labels and weights."""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.model_selection import train_test_split
from sklearn.utils import check_array, check_X_y
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import unique_labels
from sklearn.utils.validation import validate_data

from pynet._numbers import converted_arguments
from pynet._typing import Array
from pynet.config import is_built_in
from pynet.data.arrays import check_finite
from pynet.ir import tables
from pynet.ir.numeric import refuse_stream, to_numbers

Matrix: TypeAlias = Any
"""A two-dimensional array, or a SciPy matrix in CSR format."""


@contextlib.contextmanager
def all_or_nothing(estimator: Any) -> Iterator[None]:
    """If this `with` block fails or is interrupted, give the estimator its attributes back.

    Within it, parameters are Python's numbers. Outside, they are the objects that were given.
    """
    before = dict(vars(estimator))
    _, converted = converted_arguments(_constructor(type(estimator)), (), before)
    changed = [name for name in before if converted[name] is not before[name]]
    vars(estimator).update({name: converted[name] for name in changed})
    try:
        yield
    except BaseException:
        vars(estimator).clear()
        vars(estimator).update(before)
        raise
    vars(estimator).update({name: before[name] for name in changed})


def _constructor(cls: type[Any]) -> Any:
    """Return pynet's own constructor of an estimator, whose annotations tell the counts."""
    base: Any = next(filter(is_built_in, cls.__mro__))
    return base.__init__


def starts_warm(estimator: Any) -> bool:
    """Say whether `fit` goes on from what the estimator has already learned."""
    return bool(estimator.warm_start and estimator.__sklearn_is_fitted__())


def read(estimator: Any, x: Any, y: Any = "no_validation", *, reset: bool, **options: Any) -> Any:
    """Return x as a matrix of floats, and y too if it is given. `reset` records x's columns."""
    if sparse.issparse(x) and x.ndim == 2:
        check_indices(x)
    refuse_stream(x, "X")
    refuse_stream(y, "y")
    if tables.is_tabular(y):
        y = _numbers(y, "y") if options.get("y_numeric") else tables.to_numpy(y)
    options |= {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}
    if (names := tables.column_names(x)) is None:
        x = _numbers(x, "X") if tables.is_tabular(x) else x
        return validate_data(estimator, x, y, reset=reset, **options)
    _check_columns(estimator, x, names, reset)
    check_finite(matrix := _numbers(x, "X"), "X", names)
    if isinstance(y, str) and y == "no_validation":
        return check_array(matrix, input_name="X", estimator=estimator, **options)
    return check_X_y(matrix, y, estimator=estimator, **options)


def _numbers(value: Any, what: str) -> Array:
    """Read a table or a column. As in scikit-learn, text that spells a number counts as one."""
    return to_numbers(value, what, None, parses_text=True)


def _check_columns(estimator: Any, table: Any, names: list[Any], reset: bool) -> None:
    """Record a table's columns, or raise if they are not those that were recorded."""
    if tables.library_of(table) is tables.PANDAS:  # the one that any scikit-learn knows
        validate_data(estimator, table, reset=reset, skip_check_array=True)
    elif reset:
        estimator.feature_names_in_, estimator.n_features_in_ = np.array(names, object), len(names)
    elif names != (known := list(getattr(estimator, "feature_names_in_", names))):
        raise ValueError(f"The feature names should match those of fit, {known}, but are {names}")
    elif len(names) != estimator.n_features_in_:
        raise ValueError(f"X has {len(names)} features, but fit had {estimator.n_features_in_}")


def check_indices(x: Any) -> None:
    """Refuse a sparse matrix that points outside itself. SciPy would follow it there."""
    if x.format == "coo":
        for indices, size in zip(x.coords, x.shape, strict=True):
            _check_below(indices, size)
    elif x.format in ("csr", "csc"):
        lines, size = x.shape if x.format == "csr" else x.shape[::-1]
        starts, stored = x.indptr, min(len(x.indices), len(x.data))
        rises = len(starts) == lines + 1 and starts[0] == 0 and (starts[1:] >= starts[:-1]).all()
        if not rises or starts[-1] > stored:
            raise ValueError(
                f"X is not a valid sparse matrix: indptr must have {lines + 1} entries that rise "
                f"from 0 to at most {stored}"
            )
        _check_below(x.indices[: starts[-1]], size)
    elif x.format == "bsr":
        x.check_format(full_check=True)
    else:
        check_indices(x.tocsr())


def _check_below(indices: Array, size: int) -> None:
    for index in (indices.min(), indices.max()) if indices.size else ():
        if not 0 <= index < size:
            raise ValueError(
                f"X is not a valid sparse matrix: index {index} is outside 0..{size - 1}"
            )


def read_weights(weights: Any, rows: int) -> Array | None:
    """Return a weight for each row, or None if none were given."""
    if weights is None:
        return None
    given = np.full(rows, weights) if np.isscalar(weights) else weights
    given = _numbers(given, "sample_weight") if tables.is_tabular(given) else given
    array: Array = check_array(given, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if array.shape != (rows,):
        raise ValueError(
            f"sample_weight must have shape ({rows},), one for each row, not {array.shape}"
        )
    if array.min() < 0:
        raise ValueError(f"sample_weight is negative at row {array.argmin()}: {array.min()}")
    if not array.any():
        raise ValueError(
            "sample_weight must contain at least one non-zero weight, but all are zero"
        )
    return array


def declared_classes(known: Array | None, given: Any) -> Array:
    """Return the classes of a `partial_fit`: those of earlier calls, or else the given ones."""
    if given is None:
        if known is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        return known
    classes: Array = unique_labels(given)
    if known is not None:
        check_same_classes(known, classes)
    return classes


def check_same_classes(known: Array, classes: Array) -> None:
    """Refuse to go on training a model whose outputs stand for other classes."""
    if not np.array_equal(known, classes):
        raise ValueError(f"the classes are {classes}, but the model was trained on {known}")


def encode(labels: Array, classes: Array) -> Array:
    """Return the position of each label among the sorted classes."""
    unknown = ~np.isin(labels, classes)
    if unknown.any():
        row = unknown.argmax()
        raise ValueError(f"label {labels[row]} at row {row} is not among the classes {classes}")
    return np.searchsorted(classes, labels)


def weigh_classes(class_weight: Any, classes: Array, labels: Array, incremental: bool) -> Array:
    """Return the weight of each class, for None, a dict by label or "balanced"."""
    if class_weight is None:
        return np.ones(len(classes))
    if incremental and class_weight == "balanced":
        raise ValueError(
            'class_weight="balanced" needs all the labels, so partial_fit cannot use it. Pass a '
            "dict, made with sklearn.utils.class_weight.compute_class_weight."
        )
    weights: Array = compute_class_weight(class_weight, classes=classes, y=labels)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative, but is {class_weight}")
    return weights


def hold_out(rows: int, fraction: float, strata: Array | None, random: Any) -> tuple[Array, Array]:
    """Return the numbers of the rows to train on and of those to validate on, each in order."""
    parts = train_test_split(
        np.arange(rows), test_size=fraction, stratify=strata, random_state=random
    )
    kept, held = map(np.sort, parts)
    if len(held) < 2:
        raise ValueError(
            f"validation_fraction={fraction} of {rows} rows is too few to score: raise it"
        )
    return kept, held
