from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pynet import graph, ops

pytestmark = pytest.mark.usefixtures("device")


def test_integer_placeholders_add_exactly():
    a, b = graph.placeholder(dtype="int16"), graph.placeholder(dtype="int16")
    np.testing.assert_array_equal((a + b).eval({a: 2, b: 3}), np.int16(5), strict=True)


def test_unknown_dimensions_in_any_position(rng):
    a, b = graph.placeholder((3, 5), "float64"), graph.placeholder((5, None), "float64")
    c = graph.placeholder((None, None), "float64")
    function = graph.function([a, b, c], (a + a) @ b @ c)
    for inner, columns in [(1, 1), (4, 2), (2, 4), (0, 3), (4, 2)]:
        x, y, z = (rng.normal(size=shape) for shape in [(3, 5), (5, inner), (inner, columns)])
        np.testing.assert_allclose(function(x, y, z), 2 * x @ y @ z)


def test_unknown_first_axes_need_not_be_equal():
    a, b = graph.placeholder((None,)), graph.placeholder((None,))
    function = graph.function([a, b], [a[:, None] * b, a.sum() + b])
    for x, y in [([1, 2], [3, 4, 5]), ([1, 2], [3, 4]), ([], [1])]:
        table, shifted = function(x, y)
        np.testing.assert_array_equal(table, np.outer(x, y))
        np.testing.assert_array_equal(shifted, np.add(sum(x), y))


def test_outputs_keep_their_arrangement():
    x = graph.placeholder()
    assert graph.function([x], {"a": x, "b": [x + 1, (x * 3, 7)]})(2) == {"a": 2, "b": [3, (6, 7)]}


def test_outputs_and_updates_see_the_values_from_before_the_call():
    a, b = graph.Variable([1.0, 2.0]), graph.Variable([3.0, 4.0])
    swap = graph.function([], a, {a: b, b: a[::-1]})
    assert [swap().tolist() for _ in range(3)] == [[1, 2], [3, 4], [2, 1]]


def test_results_are_copies():
    x, w = graph.placeholder((2,)), graph.Variable([1.0, 2.0])
    data = np.ones(2, "float32")
    for result in [*graph.function([x], [x, w])(data), w.numpy()]:
        result[:] = 9
    assert (data.tolist(), w.numpy().tolist()) == ([1, 1], [1, 2])


def test_an_inner_tensor_can_be_fed():
    hidden = graph.placeholder((None,)) * 2
    assert (hidden + 1).eval({hidden: [5]}) == [6]


def test_a_bad_value_leaves_the_variables_alone():
    i, w = graph.placeholder((None,), "int32"), graph.Variable([1.0, 2.0])
    with pytest.raises(ValueError, match="index 2"):
        graph.function([i], w[i], {w: w + 1})([0, 2])
    assert w.numpy().tolist() == [1, 2]


def test_threads_can_share_a_function():
    x = graph.placeholder((None, 50), "float64")
    function = graph.function([x], ops.sum(x @ np.ones((50, 50))))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: function(np.ones((n, 50))), range(200)))
    assert results == [2500 * n for n in range(200)]


def test_variables_change_at_once_outside_a_function():
    w = graph.Variable([1.0, 2.0])
    w.assign_add(1)
    w.assign_sub(np.array([1, 5], "uint8"))
    assert (w.dtype, w.numpy().tolist(), float(w.sum())) == ("float32", [1, -2], -1)


def test_least_squares_by_descent():
    a = np.array([[6, 6, 4], [3, 4, 0], [7, 2, 2], [0, 2, 1], [1, 6, 3]])
    x = graph.Variable(np.zeros(3))
    cost = ops.sum((a @ x - np.arange(1, 6)) ** 2)
    step = graph.function([], updates={x: x - 0.001 * graph.grad(cost, [x])[0]})
    for _ in range(500):
        step()
    np.testing.assert_allclose(x.numpy(), [-0.080007, 0.613301, 0.095002], atol=1e-6)
    assert float(cost) == pytest.approx(19.71248, abs=1e-5)


def test_a_chain_of_10_000_operations():
    y = x = graph.placeholder((None,), "float64")
    value, slope = np.array([0.3, -2.0]), 1
    for _ in range(5000):
        y = ops.sin(y) * 1.0001
        value, slope = np.sin(value) * 1.0001, slope * np.cos(value) * 1.0001
    results = graph.function([x], [y, *graph.grad(y.sum(), [x])])([0.3, -2.0])
    np.testing.assert_allclose(results, [value, slope], rtol=1e-9)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda x, w: (x + 1).eval(), ValueError, "no value is fed for <Tensor 'x'"),
        (lambda x, w: x.eval({x: np.ones((2, 3))}), ValueError, r"\(2, 3\) to <Tensor 'x'"),
        (lambda x, w: x.eval({x: [1, 2]}), ValueError, r"shape \(2,\)"),
        (lambda x, w: x.eval({x: [["a", "b"]]}), TypeError, "numbers"),
        (lambda x, w: x.eval({"x": [[1, 2]]}), TypeError, "list of tensors"),
        (lambda x, w: 1 if x > 0 else 0, TypeError, "Python's `if`"),
        (lambda x, w: len(x), TypeError, "ops.shape"),
        (lambda x, w: graph.function([x], x)(), TypeError, "takes 1 arrays"),
        (lambda x, w: graph.function(x, x), TypeError, "list of tensors"),
        (lambda x, w: graph.function([x, x], x), ValueError, "twice"),
        (lambda x, w: graph.function([x], x, {x: x}), TypeError, "only a Variable"),
        (lambda x, w: graph.function([x], x, {w: x}), ValueError, "cannot assign"),
        (lambda x, w: graph.function([x], x, {w: x[:, 0]})(np.ones((3, 2))), ValueError, "assign"),
        (lambda x, w: graph.function([], w, [(w, w), (w, w)]), ValueError, "updated twice"),
        (lambda x, w: w.assign([1, 2, 3]), ValueError, "cannot assign"),
        (lambda x, w: graph.grad(x, [x]), ValueError, "needs a scalar"),
        (lambda x, w: graph.hessian(x, x), ValueError, "hessian: needs a scalar"),
        (lambda x, w: graph.grad(w.sum(), w), TypeError, "in a list"),
        (lambda x, w: graph.grad(ops.argmax(w), [w]), TypeError, "float tensors"),
        (lambda x, w: graph.placeholder((-1, 2)), ValueError, "negative"),
    ],
)
def test_mistake_is_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(graph.placeholder((None, 2), name="x"), graph.Variable([1.0, 2.0]))


@pytest.mark.parametrize("value", [1.5, 40_000, np.nan])
def test_an_integer_placeholder_refuses_what_it_cannot_hold(value):
    x = graph.placeholder(dtype="int16")
    with pytest.raises(ValueError, match=f"cannot feed the value {value}"):
        x.eval({x: value})
