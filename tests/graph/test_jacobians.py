import numpy as np
import pytest

from pynet import graph, ops, random
from pynet.compiler import Computation
from pynet.graph import batched_jacobians
from pynet.ir.tensor import in_order
from tests.oracles import finite_differences
from tests.training.common import counting

pytestmark = pytest.mark.usefixtures("device")


@pytest.mark.parametrize("declared", [(4, 3), (None, 3), (None, None)])
def test_jacobian_of_a_layer(declared, rng):
    data, w = rng.normal(size=(4, 3)), rng.normal(size=(3, 2))
    x = graph.placeholder(declared, "float64")
    expected = np.einsum("ij,ik,lj->ijkl", 1 - np.tanh(data @ w) ** 2, np.eye(4), w)
    np.testing.assert_allclose(graph.jacobian(ops.tanh(x @ w), x).eval({x: data}), expected)


def test_hessian_of_logistic_regression_for_any_number_of_rows(rng):
    x, w = graph.placeholder((None, 3), "float64"), graph.Variable(rng.normal(size=3))
    function = graph.function([x], graph.hessian(ops.sum(ops.log(1 + ops.exp(x @ w))), w))
    for rows in (0, 1, 3, 50):
        data = rng.normal(size=(rows, 3))
        p = 1 / (1 + np.exp(-data @ w.numpy()))
        np.testing.assert_allclose(function(data), data.T * (p * (1 - p)) @ data)


def test_scalars_identities_and_unrelated_tensors():
    s, x = graph.Variable(2.0), graph.placeholder((None,))
    assert graph.hessian(s**3, s).eval() == 12
    for rows in (0, 2):
        feeds = {x: np.ones(rows)}
        np.testing.assert_array_equal(graph.jacobian(x, x).eval(feeds), np.eye(rows))
        np.testing.assert_array_equal(graph.jacobian(x, s).eval(feeds), np.zeros(rows))


def test_a_hessian_can_drive_an_update():
    w = graph.Variable(np.array([5.0, -3.0]))
    loss = ops.sum([1, 10] * (w - [1, 2]) ** 2)
    newton_step = graph.grad(loss, [w])[0] / ops.diag(graph.hessian(loss, w))
    assert graph.function([], loss, {w: w - newton_step})() == 266
    np.testing.assert_allclose(w.numpy(), [1, 2])


@pytest.mark.parametrize("rows", [2, None])
def test_a_jacobian_can_be_differentiated(rows, rng):
    def penalty(w, data):
        return np.sum((w * np.exp(data @ w)[:, None]) ** 2)

    data, start = rng.normal(size=(2, 3)), rng.normal(size=(3, 2)) / 2
    x, w = graph.placeholder((rows, 3), "float64"), graph.Variable(start)
    loss = ops.sum(graph.jacobian(ops.exp(x @ w), x) ** 2)
    results = graph.function([x], graph.grad(loss, [w, x]))(data)
    for actual, expected in zip(results, finite_differences(penalty, [start, data]), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_third_derivatives():
    w = graph.Variable(np.array([2.0, 3.0]))
    third = graph.jacobian(graph.hessian(w[0] ** 3 * w[1], w), w)
    np.testing.assert_allclose(third.eval(), [[[18, 12], [12, 0]], [[12, 0], [0, 0]]])


def test_every_pass_sees_the_same_random_numbers():
    x = graph.placeholder((40,))
    y = random.dropout(x, 0.5, seed=random.SeedGenerator(0))
    value, jacobian = graph.function([x], [y, graph.jacobian(y, x)])(np.ones(40))
    np.testing.assert_array_equal(jacobian, np.diag(value))
    alone = graph.function([x], graph.jacobian(y, x))
    assert (alone(np.ones(40)) != alone(np.ones(40))).any()


def test_the_graph_does_not_grow_with_the_result():
    def nodes(length):
        x = graph.placeholder((length,))
        return len(in_order([graph.jacobian(ops.tanh(x), x).op.loop_body]))

    assert nodes(1000) == nodes(2)


def test_a_single_program_cannot_hold_a_jacobian():
    w = graph.Variable([1.0])
    with pytest.raises(ValueError, match="not within a model's step"):
        Computation([], [graph.jacobian(w * w, w)])(())


AT_ONCE = {
    "left factor": lambda m, x, c: m.tanh(x @ c),
    "right factor": lambda m, x, c: m.tanh(c.T @ x.T),
    "both factors": lambda m, x, c: m.tanh(x.T @ x),
    "moved": lambda m, x, c: m.concatenate([x[1:, ::2].T, c[:2] ** 2, x[:2, :1] ** 3], 1),
    "reduced": lambda m, x, c: m.sum(x**2, 0) * m.mean(x, 1, keepdims=True) + m.max(x),
}


@pytest.mark.parametrize("formula", AT_ONCE.values(), ids=AT_ONCE)
def test_dense_graphs_take_many_seeds_at_once(formula, rng, monkeypatch):
    data, c = rng.normal(size=(5, 3)), rng.normal(size=(3, 4))
    x = graph.placeholder((None, 3), "float64")
    y = formula(ops, x, c)
    first = graph.grad(ops.sum(y**2), [x])[0]
    function = graph.function([x], [graph.jacobian(y, x), graph.jacobian(first, x)])
    with counting("run") as runs:
        jacobian, hessian = function(data)
    assert len(runs) == 3
    for index in np.ndindex(jacobian.shape[:2]):
        (slopes,) = finite_differences(lambda x, at=index: formula(np, x, c)[at], [data])
        np.testing.assert_allclose(jacobian[index], slopes, atol=1e-6)
    monkeypatch.setattr(batched_jacobians, "for_rows", lambda *_: None)  # a pass for each seed
    np.testing.assert_allclose(hessian, graph.jacobian(first, x).eval({x: data}), atol=1e-9)


def test_a_large_jacobian_is_made_in_pieces(rng, monkeypatch):
    monkeypatch.setattr(batched_jacobians, "_MOST_ELEMENTS", 30)
    x = graph.Variable(rng.normal(size=7))
    np.testing.assert_allclose(graph.jacobian(x**2, x).eval(), np.diag(2 * x.numpy()))


def test_a_second_derivative_where_an_unknown_size_meets_a_known_one(rng):
    data, x = rng.normal(size=(3, 2)), graph.placeholder((None, 2), "float64")
    loss = ops.sum(ops.sin(ops.concatenate([x, np.ones((3, 2)), x * x], 1)))
    second = 2 * np.cos(data**2) - 4 * data**2 * np.sin(data**2) - np.sin(data)
    hessian = graph.hessian(loss, x).eval({x: data})
    np.testing.assert_allclose(hessian.reshape(6, 6), np.diag(second.ravel()))
