"""NumPy reads tensors that have a value, and never cuts a gradient unnoticed."""

import operator
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pynet
from pynet import graph, layers, losses, ops, optimizers

A, W = np.arange(6.0).reshape(3, 2), np.array([1.0, -2.0])
FORMULAS = {
    "dot": lambda w: np.dot(A, w),
    "dot as a method": lambda w: A.dot(w),
    "exp": np.exp,
    "norm": np.linalg.norm,
    "mean": np.mean,
    "sum of an expression": lambda w: np.sum(w * w),
    "einsum": lambda w: np.einsum("ij,j", A, w),
    "concatenate": lambda w: np.concatenate([w, W]),
    "by keyword": lambda w: np.clip(a=w, a_min=0, a_max=None),
    "element": lambda w: np.dot(A, w)[1],
    "piece": lambda w: np.split(w, 2)[0],
    "further arithmetic": lambda w: 0.5 * (np.dot(A, w) - 1).reshape(1, 3).T.sum() ** 2,
    "further functions": lambda w: np.log(np.linalg.norm(np.abs(w))),
    "further ops": lambda w: ops.mean(ops.square(np.dot(A, w))),
    "a loss": lambda w: losses.mean_squared_error(np.ones(3), np.dot(A, w)),
}
formulas = pytest.mark.parametrize("formula", FORMULAS.values(), ids=FORMULAS)


@formulas
def test_numpy_reads_the_present_value(formula):
    w = graph.Variable(W)
    result = formula(w)
    w.assign([0, 0])
    assert_allclose(result, formula(W), rtol=1e-6)


@formulas
def test_a_reading_is_neither_differentiated_nor_updated(formula):
    w = graph.Variable(W)
    loss = ops.sum(w**2) + ops.sum(formula(w))
    with pytest.raises(TypeError, match=r"no gradient passes\. Use pynet\.ops"):
        graph.grad(loss, [w])
    with pytest.raises(TypeError, match="updates would not change"):
        graph.function([], loss, {w: w / 2})


@pytest.mark.parametrize(
    "fixed",
    [
        lambda w: np.exp(w.numpy()),
        lambda w: np.exp(np.asarray(w)),
        lambda w: np.asarray(np.exp(w)),
        lambda w: ops.stop_gradient(np.exp(w)),
        lambda w: np.exp(graph.Variable(W)),
    ],
)
def test_a_constant_that_is_meant_stays_legal(fixed):
    w = graph.Variable(W)
    assert_allclose(graph.grad(ops.sum(w * fixed(w)), [w])[0].eval(), np.exp(W))


def test_weights_are_read_as_in_keras():
    w = graph.Variable(W)
    norm = np.linalg.norm(w)
    assert (f"{norm:.2f}", round(norm, 1), str(np.abs(w))) == ("2.24", 2.2, "[1. 2.]")
    assert norm > 2 and np.allclose(w, W) and np.argmax(w) == 0 and np.isfinite(w).all()
    assert type(np.asarray(w)) is type(pickle.loads(pickle.dumps(np.abs(w)))) is np.ndarray
    w.assign(w / norm)
    assert_allclose(w, W / 5**0.5)


def test_a_gradient_that_was_worked_out_in_numpy_can_be_applied():
    w = graph.Variable(W)
    optimizers.SGD(0.5).apply_gradients([(A.T @ np.dot(A, w), w)])
    assert_allclose(w, W - 0.5 * A.T @ A @ W)


def test_training_refuses_weights_that_numpy_tied():
    x, encoder = pynet.Input((3,)), layers.Dense(2)
    model = pynet.Model(x, encoder(x) @ np.transpose(encoder.kernel))
    model.compile(optimizers.SGD(), "mse")
    with pytest.raises(TypeError, match=r"pynet\.ops\.transpose, not np\.transpose"):
        model.fit(A.T, A.T, verbose=0)


@pytest.mark.parametrize("name", ["exp", "sum", "mean", "transpose", "square"])
def test_the_error_for_a_symbolic_tensor_names_the_operation(name):
    function, message = getattr(np, name), rf"use pynet\.ops\.{name}, not np\.{name}"
    with pytest.raises(TypeError, match=message):
        function(graph.placeholder((2,)))
    w = graph.Variable(W)
    with pytest.raises(TypeError, match=message):
        layers.Lambda(lambda x: x * function(w))(A)


OPERATORS = "add sub mul truediv floordiv mod pow matmul lt le gt ge eq ne and_ or_ xor"


@pytest.mark.parametrize("name", OPERATORS.split())
def test_an_operator_after_an_array_builds_a_tensor(name):
    apply, dtype = getattr(operator, name), bool if name in ("and_", "or_", "xor") else float
    x, a, b = graph.placeholder((2,), np.dtype(dtype)), A.astype(dtype), np.array([2, 3], dtype)
    assert_allclose(apply(a, x).eval({x: b}), apply(a, b))


def test_an_operator_after_a_series_keeps_the_gradient():
    w = graph.Variable(W)
    assert graph.grad(ops.sum(pd.Series([3.0, 4.0]) * w), [w])[0].eval().tolist() == [3, 4]


def test_an_array_does_not_take_a_tensor_in_place():
    total = np.zeros(2)
    with pytest.raises(TypeError, match="in place"):
        total += graph.Variable(W)
