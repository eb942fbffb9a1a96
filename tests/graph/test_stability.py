"""Formulas typed as textbooks print them stay finite, and so do their gradients."""

import copy

import numpy as np
import pytest
from scipy.special import expit

import pynet
from pynet import graph, ops

MARGINS = np.array([-1000, -30, -1, 0, 2, 30, 1000])
SOFTPLUS = np.logaddexp(0, MARGINS), expit(MARGINS)
SIGMOID = expit(MARGINS), expit(MARGINS) * expit(-MARGINS)


def typed_softmax(z, axis, keepdims):
    return ops.exp(z) / ops.sum(ops.exp(z), axis, keepdims)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda z: ops.log(1 + ops.exp(z)), SOFTPLUS),
        (lambda z: ops.log(ops.exp(z) + 1.0), SOFTPLUS),
        (lambda z: ops.log1p(ops.exp(z)), SOFTPLUS),
        (lambda z: -ops.log(1 / (1 + ops.exp(z))), SOFTPLUS),
        (lambda z: -ops.log(1 - ops.sigmoid(z)), SOFTPLUS),
        (lambda z: -ops.log(ops.softmax(ops.stack([z, 0 * z], 1)))[:, 1], SOFTPLUS),
        (lambda z: ops.log(ops.sum(ops.exp(ops.stack([z, 0 * z])), 0)), SOFTPLUS),
        (lambda z: ops.log(ops.exp(ops.stack([z, 0 * z], 1)).sum(1, True))[:, 0], SOFTPLUS),
        (lambda z: typed_softmax(ops.stack([z, 0 * z], 1), 1, True)[:, 0], SIGMOID),
        (lambda z: typed_softmax(ops.stack([z, 0 * z]), 0, False)[0], SIGMOID),
        (lambda z: 1 / (1 + ops.exp(-z)), SIGMOID),
        (lambda z: (1 + ops.exp(-z)) ** -1, SIGMOID),
        (lambda z: 2 / (1 + ops.exp(-z)) / 2, SIGMOID),
        (lambda z: ops.exp(z) / (1 + ops.exp(z)), SIGMOID),
        (lambda z: 1 - ops.exp(-z) / (1 + ops.exp(-z)), SIGMOID),
    ],
)
def test_value_and_gradient(formula, expected, dtype):
    z = graph.placeholder((None,), dtype)
    y = formula(z)
    results = graph.function([z], [y, *graph.grad(y.sum(), [z])])(MARGINS)
    np.testing.assert_allclose(results, expected, rtol=1e-6, atol=1e-12)


def test_a_formula_that_only_resembles_a_softmax_keeps_its_value():
    z = np.arange(4.0).reshape(2, 2)
    result = typed_softmax(graph.Variable(z), 1, False).eval()
    np.testing.assert_allclose(result, np.exp(z) / np.exp(z).sum(1))


@pytest.mark.parametrize("again", [lambda model: model, pynet.models.clone_model, copy.deepcopy])
def test_a_formula_that_starts_inside_a_layer_keeps_the_layer(again):
    x, dense = pynet.Input((1,)), pynet.layers.Dense(1, "sigmoid", False, kernel_initializer="ones")
    y = -ops.log(1 - dense(x))
    model, margins = again(pynet.Model(x, y)), MARGINS[:, None]
    assert [weight.shape for weight in model.trainable_weights] == [(1, 1)]
    for result in model.predict(margins), y.eval({x: margins}):
        np.testing.assert_allclose(result[:, 0], SOFTPLUS[0], rtol=1e-6)


def test_a_loss_between_layers_keeps_the_layer_before_it():
    x, labels = pynet.Input((2,)), pynet.Input((3,))
    probabilities = pynet.layers.Dense(3, "softmax", kernel_initializer="zeros")(x)
    model = pynet.Model([x, labels], pynet.losses.categorical_crossentropy(labels, probabilities))
    assert len(model.trainable_weights) == 2
    np.testing.assert_allclose(model([np.ones((3, 2)), np.eye(3)]), np.log(3), rtol=1e-6)


def test_logistic_regression_at_a_margin_of_1000():
    x, y = graph.placeholder((None, 1), "float64"), graph.placeholder((None,), "float64")
    w, b = graph.Variable(np.array([1000.0])), graph.Variable(np.array(0.0))
    p = 1 / (1 + ops.exp(-ops.dot(x, w) - b))
    loss = ops.mean(-y * ops.log(p) - (1 - y) * ops.log(1 - p))
    function = graph.function([x, y], [loss, *graph.grad(loss, [w, b])])
    assert function([[1], [1], [-1], [-1]], [1, 0, 1, 0]) == [500, [0.5], 0]
    assert function([[1]], [0]) == [1000, [1], 1]


def test_norm_has_a_slope_of_zero_at_the_origin():
    x = graph.placeholder((None, 2), "float64")
    function = graph.function([x], graph.grad(ops.norm(x, axis=1).sum(), [x])[0])
    np.testing.assert_allclose(function([[0, 0], [3, -4]]), [[0, 0], [0.6, -0.8]])
