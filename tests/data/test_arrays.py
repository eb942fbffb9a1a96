import numpy as np
import pandas as pd
import pytest

from pynet import layers
from tests.training.common import assert_same_bits, normal, refused, regressor, stack

X = np.random.default_rng(0).integers(0, 2, (12, 3)).astype("float32")
Y = X[:, 0].copy()


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def table(array):
    index = np.arange(len(array))[::-1] * 7
    return pd.DataFrame(array, index) if array.ndim == 2 else pd.Series(array, index)


def mapped(array):
    np.save(f"{array.ndim}.npy", array)
    return np.load(f"{array.ndim}.npy", mmap_mode="r")


DTYPES = (
    "bool",
    "uint8",
    "int16",
    "uint64",
    "int64",
    "half",
    "double",
    "longdouble",
    ">f4",
    "object",
)
FORMS = {
    **{t: lambda a, t=t: a.astype(t) for t in DTYPES},
    "list": np.ndarray.tolist,
    "list of rows": list,
    "fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, -1)[..., ::2],
    "backwards": lambda a: a[::-1].copy()[::-1],
    "read-only": read_only,
    "masked": np.ma.masked_invalid,
    "memory map": mapped,
    "table": table,
    "nullable table": lambda a: table(a).astype("Int64"),
    "categories": lambda a: table(a).astype("category"),
    "mixed table": lambda a: table(a).astype({0: bool, 1: "int8"} if a.ndim == 2 else bool),
}


def results(x, y):
    model = regressor()
    model.fit(x, y, 5, sample_weight=y, validation_split=0.25, verbose=0)
    return [*model.get_weights(), model.predict(x), model.evaluate(x, y, verbose=0)]


@pytest.mark.parametrize("convert", FORMS.values(), ids=FORMS)
def test_any_container_gives_the_result_of_a_clean_array(convert, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y = convert(X.copy()), convert(Y.copy())
    assert_same_bits(results(x, y), results(X, Y))
    np.testing.assert_array_equal(np.asarray(x, float), X)


def spoilt(value, dtype=float):
    x = X.astype(dtype)
    x[9, 1] = value
    return x


def named(array):
    return pd.DataFrame(array, columns=["age", "mass", "size"])


@pytest.mark.parametrize("method", ["fit", "evaluate", "train_on_batch", "predict", "jacobian"])
@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (spoilt(np.nan), ValueError, "x holds NaN at row 9, column 1"),
        (spoilt(-np.inf), ValueError, "x holds -inf at row 9, column 1"),
        (spoilt(1e300), ValueError, "row 9, column 1. That is too large for float32"),
        (spoilt(None, object).tolist(), ValueError, "NaN at row 9, column 1"),
        (np.ma.masked_equal(spoilt(7), 7), ValueError, "NaN at row 9, column 1"),
        (named(spoilt(np.nan)), ValueError, "row 9, column 'mass'"),
        (named(spoilt(np.nan)).astype("Int64"), ValueError, "row 9, column 'mass'"),
        (named(X).assign(mass="heavy"), TypeError, "column 'mass', holds 'heavy'"),
        (named(X).assign(age=pd.Timestamp(2020, 1, 1)), TypeError, "column 'age', holds .*2020"),
        (X.astype(complex), TypeError, "must hold numbers"),
        ([[1, 2, 3], [1]], ValueError, "unequal shape"),
        (X[0], ValueError, r"pass x\[None\]"),
    ],
)
def test_bad_values_are_located(method, x, error, message):
    model = regressor()
    with refused(model, message, error):
        getattr(model, method)(*([x] if method in ("predict", "jacobian") else [x, Y]))


def test_images_may_leave_out_a_single_channel():
    model, x = stack(layers.Conv2D(1, 3), shape=(5, 5, 1)), normal(4, 5, 5)
    expected = model.predict(x[..., None])
    assert model.evaluate(x, expected, verbose=0) < 1e-12
    for given, rows in (x, 4), ([x], 4), (list(x), 4), ([x[0]], 1):
        np.testing.assert_array_equal(model.predict(given), expected[:rows])
