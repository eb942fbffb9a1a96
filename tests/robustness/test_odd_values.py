"""The right outcomes for odd arrays that random draws would meet too seldom."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_equal

import pynet
from pynet import graph, initializers, layers, losses, metrics, ops, plot, random, regularizers

BYTES, DATES = np.uint8([[200, 3]]), np.zeros(3, "M8[s]")


def test_narrow_integers_do_not_wrap_around():
    assert layers.add([BYTES, BYTES]).tolist() == [[400, 6]]
    assert layers.subtract([BYTES[:, ::-1], BYTES]).tolist() == [[-197, 197]]
    assert layers.multiply([BYTES, BYTES]).tolist() == [[40000, 9]]
    assert regularizers.L2(1)(BYTES) == 40009
    low, high = np.int8([-100]), np.int8([100])
    assert_allclose(
        random.uniform((9,), low, high, seed=0), random.uniform((9,), -100, 100, seed=0)
    )


@pytest.mark.parametrize(
    ("dtype", "value"), [("float32", 1e300), ("uint8", 300), ("uint8", -1), ("int64", np.nan)]
)
def test_a_weight_refuses_a_value_outside_its_range(dtype, value):
    layer = layers.Layer()
    for kind in "float32", dtype:
        layer.add_weight((), "ones", kind)
    with pytest.raises(ValueError, match=f"outside the range of {dtype}"):
        layer.set_weights([2, value])
    assert layer.get_weights() == [1, 1]


def test_a_call_in_training_mode_does_not_spoil_running_averages():
    model = pynet.Sequential([pynet.Input((1,)), layers.Dropout(0.1), layers.BatchNormalization()])
    before = model.get_weights()
    with pytest.raises(ValueError, match="NaN or infinity into the weights"):
        model(np.full((8, 1), np.nan), training=True)
    assert_equal(model.get_weights(), before)


def test_a_refused_adapt_keeps_the_columns():
    layer, table = layers.Normalization(), pd.DataFrame({"a": [0.0, 2], "b": [10.0, 30]})
    layer.adapt(table)
    with pytest.raises(ValueError, match="NaN at row 0, column 'b'"):
        layer.adapt(table[["b", "a"]] * np.nan)
    assert_allclose(layer(table), [[-1, -1], [1, 1]])


def axes():
    return Figure().add_subplot()


def scatter(x):
    plot.embedding(pynet.Sequential([pynet.Input((3,)), layers.Dense(3)]), 0, x, ax=axes())


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: graph.constant(np.uint64([2**63])), "outside the range of int64"),
        (lambda: graph.Variable(np.ones(3)).assign_add(np.ones(2)), "assign_add: shapes"),
        (lambda: initializers.Constant(DATES)((3,)), "datetime64"),
        (lambda: ops.full(3, DATES), "datetime64"),
        (lambda: ops.linspace(0, 1j), "complex"),
        (lambda: ops.pad(np.ones((0, 3)), 1, "reflect"), "axis 0 is empty"),
        (lambda: layers.Conv1DTranspose(2, 3)(np.ones((2, 0, 3))), "no pixels"),
        (lambda: layers.LayerNormalization()(np.ones((2, 0))), "no values"),
        (lambda: layers.Flatten()(1.0), "single number"),
        (lambda: layers.Normalization(-1, DATES, 1), "mean holds"),
        (lambda: losses.sparse_categorical_crossentropy(0, 0.5), "axis of classes"),
        (lambda: metrics.RootMeanSquaredError()([[1]], [[0]], [-2]), "cannot be negative"),
        (lambda: plot.curves({"a": DATES}, ax=axes()), "must hold numbers"),
        (lambda: plot.confusion_matrix(np.ones((2, 0)), [0, 1], ax=axes()), "has shape"),
        (lambda: scatter(np.full((4, 3), np.nan)), "NaN at row 0"),
    ],
)
def test_the_error_names_the_cause(call, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        call()
