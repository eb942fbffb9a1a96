"""Large whole numbers: exact where every digit counts, and floats everywhere else."""

import numpy as np
import pandas as pd
import pytest

import pynet
from pynet import layers, ops
from tests.training.common import normal, stack

IDS = np.array([[7], [100_000_001]])
USES = {
    "mod": lambda i: i % 1000,
    "cast": lambda i: ops.cast(i, "int64") % 1000,
    "floor_divide": lambda i: i // 3,
    "equal": lambda i: ops.cast(i == 100_000_001, "float32"),
    "shifted index": lambda i: ops.take(np.arange(8.0), ops.maximum(i - 100_000_000, 0)),
}


class Applying(pynet.Model):
    def __init__(self, function, **kwargs):
        super().__init__(**kwargs)
        self.function = function

    def call(self, x):
        return self.function(x)


MODELS = {
    "subclass": Applying,
    "no Input": lambda use: pynet.Sequential([layers.Lambda(use)]),
    "float Input": lambda use: stack(layers.Lambda(use), shape=(1,)),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("dtype", ["int32", "int64", "float64"])
def test_an_id_that_would_be_rounded_is_refused(make, use, dtype):
    model, ids = make(use), IDS.astype(dtype)
    model.compile(loss="mse")
    for run in model.predict, model, lambda x: model.test_on_batch(x, np.zeros(2)):
        assert np.array_equal(run(ids % 10), run((ids % 10).astype("float32")))
        with pytest.raises(ValueError, match=r"100000001(\.0)? at row 1.*int64"):
            run(ids)


def same_identity(y_true, y_pred):
    """Pull together the rows that share an id."""
    return ops.mean(ops.where(y_true == y_true.T, ops.square(y_pred - y_pred.T), 0), 1)


@pytest.mark.parametrize("dtype", ["int32", "int64", "float64"])
def test_targets_that_would_be_rounded_into_one_id_are_refused(dtype):
    model, x, ids = stack(layers.Dense(1), shape=(3,)), normal(2, 3), np.arange(2, dtype=dtype)
    model.compile("sgd", same_identity)
    assert model.train_on_batch(x, ids) == 0
    with pytest.raises(ValueError, match=r"y holds 100000001(\.0)? at row 1.*np\.unique"):
        model.train_on_batch(x, ids + 100_000_000)
    model.compile("sgd", "mae")
    assert model.test_on_batch(x, ids + 100_000_000) == pytest.approx(1e8)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
def test_accuracy_tells_large_ids_apart(dtype):
    ids = np.array([100_000_000, 100_000_001], dtype)
    assert pynet.metrics.Accuracy()(ids, ids[[0, 0]]) == 0.5


def test_the_advice_keeps_ids_exact():
    declared = pynet.Sequential([pynet.Input((1,), dtype="int64"), layers.Lambda(USES["mod"])])
    for model in declared, Applying(USES["mod"], dtype="float64"):
        assert model.predict(IDS).tolist() == [[7], [1]]


def test_a_table_of_mixed_types_is_judged_by_column():
    model = Applying(lambda x: x[:, :1] % 1000 + 0 * x[:, 1:])
    assert model.predict(pd.DataFrame({"id": [1007], "time": [1.7e9 + 1]})).tolist() == [[7]]
    with pytest.raises(ValueError, match="100000001"):
        model.predict(pd.DataFrame({"id": IDS[:, 0], "time": [0.5, 1]}))


def test_large_integers_are_floats_to_an_ordinary_model():
    times = 1_700_000_001 + (normal(8, 3) * 1e6).astype(int)
    normalization = layers.Normalization()
    normalization.adapt(times)
    masking = layers.Lambda(lambda x: ops.where((x == 0) | ops.isnan(x), 1, x))
    model = pynet.Sequential([masking, normalization, layers.Dense(2)])
    np.testing.assert_array_equal(model.predict(times), model.predict(times.astype("float32")))
