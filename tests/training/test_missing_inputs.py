"""NaN and infinity among the inputs are errors only where they reach a result."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import pynet
from pynet import layers, ops
from tests.training.common import assert_same_bits, refused, regression, stack

pytestmark = pytest.mark.usefixtures("device")

X, Y = regression()
RUNS = {
    "fit": lambda model, x: model.fit(x, Y, batch_size=8, verbose=0).history["loss"],
    "evaluate": lambda model, x: model.evaluate(x, Y, batch_size=8, verbose=0),
    "predict": lambda model, x: model.predict(x),
    "train_on_batch": lambda model, x: model.train_on_batch(x, Y),
    "validation": lambda model, x: model.fit(X, Y, validation_data=(x, Y), verbose=0).history[
        "val_loss"
    ],
}
runs = pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)


def filling(columns=(True, True, True), activation=None):
    fill = layers.Lambda(lambda x: ops.where(ops.isnan(x) & np.array(columns), 0.5, x))
    return stack(fill, layers.Dense(1, activation))


def with_value(value, *places):
    x = X.copy()
    x[tuple(zip(*places, strict=True))] = value
    return x


@runs
def test_nan_that_the_model_fills_in_gives_the_result_of_filled_data(run):
    places, first, second = [(0, 0), (11, 2), (39, 1)], filling(), filling()
    assert_array_equal(
        run(first, with_value(np.nan, *places)), run(second, with_value(0.5, *places))
    )
    assert_same_bits(first.get_weights(), second.get_weights())


@runs
@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (np.inf, "inf")])
def test_the_one_that_gets_through_is_named(run, value, name):
    x = with_value(np.nan, (3, 0), (21, 0), (22, 0))
    x[21, 2] = value
    model = filling((True, False, False), "sigmoid")  # which would make 0 or 1 of infinity
    with refused(model, f"holds {name} at row 21, column 'c'"):
        run(model, pd.DataFrame(x, columns=list("abc")))


@runs
def test_a_column_that_the_model_never_reads_may_hold_anything(run):
    first, second = (stack(layers.Lambda(lambda x: x[:, :2]), layers.Dense(1)) for _ in "ab")
    assert_array_equal(run(first, with_value(np.nan, (5, 2))), run(second, X))


def test_a_mask_of_minus_infinity_goes_through_a_softmax():
    x, mask = pynet.Input((3,)), pynet.Input((3,))
    scores = layers.Dense(3)
    model = pynet.Model([x, mask], layers.Softmax()(scores(x) + mask))
    model.compile("sgd", "sparse_categorical_crossentropy", metrics=["accuracy"])
    masks = np.where(np.arange(3) == np.arange(40)[:, None] % 2 + 1, -np.inf, 0)
    history = model.fit([X, masks], np.zeros(40), epochs=3, verbose=0).history
    assert history["loss"][-1] < history["loss"][0]
    assert_allclose(model.predict([X, masks]), special.softmax(scores(X) + masks, 1), 1e-5)
    with refused(model, "holds -inf at row 0, column 1"):
        model.fit([X, masks], np.ones(40), shuffle=False, verbose=0)


def test_what_the_model_makes_by_itself_is_returned():
    model = stack(layers.Lambda(lambda x: ops.log(ops.where(ops.isnan(x), 1, x))))
    x = np.tile([[0, np.nan, 1]], (100, 1))
    assert_array_equal(model.predict(x, batch_size=7), np.tile([[-np.inf, 0, 0]], (100, 1)))
    assert model.evaluate(x, np.zeros_like(x), verbose=0) == np.inf


def test_nan_that_would_become_an_integer_is_refused():
    ids = layers.Lambda(lambda x: ops.cast(ops.abs(x[:, 1:]), "int32"))
    with pytest.raises(ValueError, match="NaN at row 4, column 1"):
        stack(ids, layers.Embedding(9, 2)).predict(with_value(np.nan, (2, 0), (4, 1)))


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.Lambda(lambda x: ops.argmax(x, -1, keepdims=True)),
        lambda: layers.Lambda(lambda x: ops.cast(x > 0.5, "float32")),
        lambda: layers.Dropout(0.99),
    ],
)
def test_nan_that_is_hidden_but_not_filled_in_is_refused(make):
    model = stack(make(), layers.Dense(1))
    with refused(model, "NaN at row 4, column 1"):
        model.fit(with_value(np.nan, (4, 1)), Y, verbose=0)
