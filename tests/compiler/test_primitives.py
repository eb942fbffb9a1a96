"""What a primitive declares: its results, its gradient, its body, and what it does with rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pynet import graph, ops
from pynet.compiler import Computation, computation
from pynet.compiler.cpu import Cpu
from pynet.compiler.planning.rules import Rules
from pynet.ir.tensor import Primitive, Result
from pynet.ops.probability import Softmax, SoftmaxCrossEntropy
from tests.training.common import classification, classifier, normal

X = normal(5, 3).astype("float64")


class Polar(Primitive):
    """(a, b) → a cos b and a sin b. It has a body, and nothing else."""

    def further_results(self, node):
        return [(node.shape, node.dtype)]

    def body(self, a, b):
        return a * ops.cos(b), a * ops.sin(b)


def test_a_body_gives_a_primitive_its_kernels_and_two_derivatives(isa):
    x = graph.placeholder((None, 3), "float64")
    first = Polar()(x, x)
    y = 2 * first + Result(1)(first)
    (slope,) = graph.grad(y.sum(), [x])
    found = graph.function([x], [y, slope, *graph.grad(slope.sum(), [x])])(X)
    wave, turned = 2 * np.cos(X) + np.sin(X), np.cos(X) - 2 * np.sin(X)
    assert_allclose(found, [X * wave, wave + X * turned, 2 * turned - X * wave])


def test_a_missing_rule_is_an_error():
    class Bare(Primitive):
        pass

    x, fixed = graph.placeholder((None, 3)), graph.placeholder((5, 3))
    with pytest.raises(NotImplementedError, match="Bare has no gradient"):
        graph.grad(Bare()(x).sum(), [x])
    with pytest.raises(NotImplementedError, match="Bare has no rule for rows"):
        Bare()(x).eval({x: X})
    with pytest.raises(NotImplementedError, match="Bare has neither a kernel nor a body"):
        Bare()(fixed).eval({fixed: X})


def test_a_back_end_without_a_fused_kernel_expands_it(monkeypatch, plans_made, cpu_isa):
    def train():
        model = classifier()
        model.fit(*classification(), epochs=2, verbose=0)
        return model.predict(classification()[0]), {
            x.kernel for p in plans_made[-2:] for x in p.instructions()
        }

    expected, kernels = train()
    assert {"softmax", "softmax_cross_entropy"} <= kernels
    plain = Cpu(cpu_isa, computation.BACKENDS[cpu_isa].vector_bytes)
    plain.rules = Rules()
    plain.rules.table.update(Cpu.rules.table)
    del plain.rules.table[Softmax], plain.rules.table[SoftmaxCrossEntropy]
    monkeypatch.setitem(computation.BACKENDS, cpu_isa, plain)
    found, kernels = train()
    assert not {"softmax", "softmax_cross_entropy"} & kernels
    assert_allclose(found, expected, 1e-5)


def program_of(outputs, x, data):
    return Computation([x], outputs).executable([data], len(data), 32)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((7, 4, 5), (1, 5, 3)),
        ((7, 2, 4, 5), (2, 5, 3)),
        ((7, 1, 4, 5), (1, 6, 5, 3)),
        ((7, 2, 3, 4, 5), (2, 1, 5, 2)),
        ((7, 1, 3, 4, 5), (2, 1, 5, 2)),
    ],
)
@pytest.mark.parametrize("swapped", [False, True])
def test_a_product_broadcasts_its_operands(a, b, swapped, isa):
    def product(np, x, w):
        return np.swapaxes(w, -1, -2) @ np.swapaxes(x, -1, -2) if swapped else x @ w

    data, weights = normal(*a), normal(*b, seed=1)
    x = graph.placeholder((None, *a[1:]))
    y = product(ops, x, graph.Variable(weights))
    assert_allclose(graph.function([x], y)(data), product(np, data, weights), atol=1e-5)
    is_odd = a[1:3] == (1, 3)  # only a broadcast between two other axes is copied
    kernels = [call.kernel for call in program_of([y], x, data).plan.instructions()]
    assert kernels.count("elementwise") == is_odd


def attention(x, w, merged):
    rows, length, _ = ops.shape(x)
    heads = ops.transpose(ops.reshape(x @ w, (rows, length, 4, 8)), (0, 2, 1, 3))
    q = ops.reshape(heads, (rows * 4, length, 8)) if merged else heads
    mixed = ops.softmax(q @ ops.swapaxes(q, -1, -2)) @ q
    return ops.sum(ops.reshape(mixed, (-1, 4, length, 8)) ** 2)


def test_rows_may_be_merged_with_other_axes_at_no_cost(cpu_isa):
    x, w = graph.placeholder((None, 16, 32)), graph.Variable(normal(32, 32) / 6)
    data, found = normal(6, 16, 32), {}
    for merged in False, True:
        gradient = graph.grad(attention(x, w, merged), [w])
        program = program_of(gradient, x, data)
        found[merged] = gradient[0].eval({x: data}), len(program.plan.step), program.fixed_rows
    assert_allclose(found[True][0], found[False][0], rtol=1e-4, atol=1e-4)
    assert found[True][1:] == found[False][1:] == (2, None)


@pytest.mark.parametrize(
    "formula",
    [
        lambda np, x: np.reshape(x, (-1, 2)),
        lambda np, x: np.repeat(x, 3, 0)[:, ::-1] + np.reshape(np.tile(x, (1, 3)), (-1, 6)),
        lambda np, x: np.sum(np.ravel(x * x)),
        lambda np, x: np.mean(np.reshape(x, (-1, 3)), 0),
        lambda np, x: np.reshape(x, (-1, 3)).T @ np.reshape(x, (-1, 3)),
        lambda np, x: np.concatenate([np.reshape(x, (-1, 2)), np.reshape(-x, (-1, 2))], 1),
    ],
)
def test_one_program_serves_any_multiple_of_the_rows(formula, isa, plans_made):
    x = graph.placeholder((None, 6), "float64")
    function = graph.function([x], formula(ops, x))
    for rows in 1, 2, 7, 300:
        data = normal(rows, 6).astype("float64")
        assert_allclose(function(data), formula(np, data), atol=1e-12)
    assert len(plans_made) == 1


@pytest.mark.parametrize(
    "slices",
    [
        [slice(t, t + 1) for t in range(9)],
        [slice(t, t + 3) for t in range(7)],
        [slice(6, 8), slice(1, 3), slice(1, 3), slice(None, None, 2), slice(4, 4), slice(None)],
    ],
)
def test_the_gradients_of_slices_add_up(slices):
    x, data, expected = graph.placeholder((None, 9, 2)), normal(4, 9, 2), np.zeros((4, 9, 2))
    for factor, cut in enumerate(slices, 1):
        expected[:, cut] += 2 * factor * data[:, cut]
    total = sum(factor * ops.sum(x[:, cut] ** 2) for factor, cut in enumerate(slices, 1))
    assert_allclose(graph.grad(total, [x])[0].eval({x: data}), expected, atol=1e-5)


class Power(Primitive):
    def body(self, x, exponent):
        return [x ** ops.cast(exponent, x.dtype)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_body_cannot_fold_an_argument_into_a_plan_that_others_share(dtype, plans_made):
    for exponent in 2.0, 3.0, 4.0:
        x = graph.placeholder((None,))
        function = graph.function([x], Power()(x, graph.constant(exponent, dtype)))
        assert_allclose(function([2.0]), 2**exponent)
    assert len(plans_made) == 1
