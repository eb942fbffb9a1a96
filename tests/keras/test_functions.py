"""Activations, regularizers, constraints and initializers beside Keras's."""

import jax
import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import pynet
from pynet import graph, ops

X = np.random.default_rng(0).normal(0, 3, (5, 3, 7)).astype("float32")


def assert_same_values_and_gradient(ours, theirs):
    expected, pull_back = jax.vjp(theirs, jax.numpy.asarray(X))
    upstream = np.random.default_rng(1).normal(size=expected.shape).astype("float32")
    x = graph.placeholder(X.shape)
    (gradient,) = graph.grad(ops.sum(ours(x) * upstream), [x])
    assert_allclose(ours(X), expected, rtol=1e-5, atol=2e-6)
    assert_allclose(gradient.eval({x: X}), pull_back(upstream)[0], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", sorted(set(pynet.activations.__all__) - {"get"}))
def test_activation(name):
    assert_same_values_and_gradient(pynet.activations.get(name), keras.activations.get(name))


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("relu", (0.1, 2.0, 0.5)),
        ("relu", (0.0, None, 1.0)),
        ("leaky_relu", (0.05,)),
        ("elu", (0.3,)),
        ("gelu", (True,)),
        ("softmax", (1,)),
        ("log_softmax", (0,)),
    ],
)
def test_activation_with_arguments(name, args):
    ours, theirs = (getattr(library.activations, name) for library in (pynet, keras))
    assert_same_values_and_gradient(lambda x: ours(x, *args), lambda x: theirs(x, *args))


@pytest.mark.parametrize(
    ("family", "name", "args"),
    [
        ("regularizers", "L1", ()),
        ("regularizers", "l2", (0.3,)),
        ("regularizers", "L1L2", (0.1, 0.2)),
        ("constraints", "NonNeg", ()),
        ("constraints", "MaxNorm", (6, [0, 1])),
        ("constraints", "max_norm", ()),
        ("constraints", "MinMaxNorm", (5.0, 7.0, 0.5)),
        ("constraints", "UnitNorm", (-1,)),
    ],
)
def test_regularizer_or_constraint(family, name, args):
    ours, theirs = (getattr(getattr(library, family), name)(*args) for library in (pynet, keras))
    assert_same_values_and_gradient(ours, theirs)


@pytest.mark.parametrize(
    "name", [name for name in pynet.initializers.__all__ if name.islower() and name != "get"]
)
def test_initializer_has_the_quantiles_of_keras(name):
    shape = (40, 50) if name == "identity" else (3, 5, 40, 70)
    quantiles = []
    for library in pynet, keras:
        library.utils.set_random_seed(0)
        values = np.asarray(getattr(library.initializers, name)()(shape))
        quantiles.append(np.quantile(values, [0.01, 0.2, 0.5, 0.8, 0.99]))
    assert_allclose(*quantiles, atol=0.04 * np.abs(quantiles[1]).max())


def test_ops_nn_has_each_of_our_ops_that_keras_s_has():
    shared = {name for name in pynet.ops.__all__ if hasattr(keras.ops.nn, name)}
    assert {name: getattr(pynet.ops, name) for name in shared} == {
        name: getattr(pynet.ops.nn, name) for name in pynet.ops.nn.__all__
    }


@pytest.mark.parametrize("maxlen", [None, 1, 3, 9])
@pytest.mark.parametrize("padding", ["pre", "post"])
@pytest.mark.parametrize("truncating", ["pre", "post"])
def test_pad_sequences(maxlen, padding, truncating):
    for sequences, dtype, value in [
        ([[], [1, 2, 3, 4, 5], [6], (7, 8, 9)], "int32", 0.0),
        ([[0.1, np.nan], [np.inf] * 7], "float32", -0.3),
        ([[], X[0], X[1, :1]], "float64", np.arange(7)),
        ([["a", 2], ["bcd"]], object, ""),
        (np.arange(10).reshape(2, 5), "int8", -1),
    ]:
        arguments = sequences, maxlen, dtype, padding, truncating, value
        ours, theirs = (library.utils.pad_sequences(*arguments) for library in (pynet, keras))
        np.testing.assert_array_equal(ours, theirs, strict=True)
