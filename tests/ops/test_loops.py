"""Loops and branches, against the same steps written out in Python."""

import numpy as np
import pytest

import pynet
from pynet import graph, ops, random
from pynet.ops.control import unrolled

pytestmark = pytest.mark.usefixtures("device")
WIDTH = 5


def recurrent(scan, x, h, w, b):
    def step(h, x):
        h = ops.tanh(x @ w + h @ w.T + b)
        return h, 2 * h

    last, ys = scan(step, h, ops.swapaxes(x, 0, 1))
    return last, ops.swapaxes(ys, 0, 1)


def backwards(scan, x, h, w, b):
    last, ys = scan(lambda h, x: (ops.sin(h @ w) * x, h), h, ops.swapaxes(x, 0, 1), reverse=True)
    return last, ops.swapaxes(ys, 0, 1)


def trading_carries(scan, x, h, w, b):
    def step(state, x):
        return {"a": state["b"], "b": state["a"] * ops.sigmoid(x) - b}, None

    return tuple(scan(step, {"a": h, "b": h @ w}, ops.swapaxes(x, 0, 1))[0].values())


def with_a_counter(scan, x, h, w, b):
    def step(state, x):
        h, count = state
        return (h + x * b / ops.cast(count, x.dtype), count + 1), None

    return scan(step, (h, 1), ops.swapaxes(x, 0, 1))[0][:1]


def attending(scan, x, h, w, b):
    def step(h, _):
        shares = ops.softmax(ops.sum(x * h[:, None], -1))
        return ops.tanh(ops.sum(x * shares[..., None], 1) @ w), None

    return scan(step, h, ops.swapaxes(x, 0, 1))[:1]


def gates(scan, x, h, w, b):
    def step(h, x):
        first, second = ops.split(ops.concatenate([h, x], 1) @ ops.tile(w, (2, 2)) / 4, 2, 1)
        return ops.where(x[:, :1] > 0, ops.sigmoid(first) * second, h), first

    last, ys = scan(step, h, ops.swapaxes(x, 0, 1))
    return last, ops.swapaxes(ys, 0, 1)


def reshaping(scan, x, h, w, b):
    def step(h, x):
        outer = ops.reshape(h[:, :, None] * x[:, None], (ops.shape(h)[0], -1))
        return ops.tanh(
            outer[:, ::WIDTH] + ops.zeros_like(h) + ops.max(outer @ w.reshape(-1))
        ), None

    return scan(step, h, ops.swapaxes(x, 0, 1))[:1]


def over_rows(scan, x, h, w, b):
    return scan(lambda c, row: (ops.tanh(c @ w + row), ops.sum(c)), b, h)


def nested(scan, x, h, w, b):
    def step(h, x):
        def inner(c, weight):
            return ops.tanh(c @ w * weight + x + b), None

        return scan(inner, h, ops.cast(graph.constant([1, -1, 2]), h.dtype))[0], h

    last, ys = scan(step, h, ops.swapaxes(x, 0, 1))
    return last, ops.swapaxes(ys, 0, 1)


def looking_up(scan, x, h, w, b):
    def step(h, x):
        return ops.tanh(h + ops.take(w, ops.argmax(h + x, 1), 0)), None

    return scan(step, h, ops.swapaxes(x, 0, 1))[:1]


def convolving(scan, x, h, w, b):
    kernel = ops.reshape(b[:3], (3, 1, 1))

    def step(h, x):
        mixed = ops.conv(h[..., None], kernel, padding="same") + ops.conv(x, kernel, padding="same")
        return ops.tanh(ops.max_pool(mixed, 2, 1, "same"))[..., 0], None

    return scan(step, h, ops.swapaxes(x[..., None], 0, 1))[:1]


def centring(scan, x, h, w, b):
    return scan(
        lambda h, x: (ops.tanh(h - ops.mean(x @ w, 0)), ops.sum(h)), h, ops.swapaxes(x, 0, 1)
    )


BY_ROWS = [recurrent, backwards, trading_carries, attending, gates, nested, looking_up, convolving]
LOOPS = [*BY_ROWS, with_a_counter, reshaping, centring, over_rows]


def in_python(f, init, xs, reverse=False):
    return unrolled(f, init, xs, len(xs), reverse)


def compiled(loop, scan, shapes, dtype="float64", order=2):
    """Return a function for a loop's results and its derivatives."""
    inputs = [graph.placeholder(shape, dtype) for shape in shapes]
    results = found = list(loop(scan, *inputs))
    for _ in range(order):
        found = graph.grad(sum(ops.sum(ops.sin(y)) for y in found), inputs)
        results = results + found
    return graph.function(inputs, results)


def arrays(rng, rows, length, dtype="float64"):
    shapes = (rows, length, WIDTH), (rows, WIDTH), (WIDTH, WIDTH), (WIDTH,)
    return [rng.normal(0, 0.6, shape).astype(dtype) for shape in shapes]


FREE = (None, None, WIDTH), (None, WIDTH), (WIDTH, WIDTH), (WIDTH,)


@pytest.mark.parametrize("loop", LOOPS)
def test_values_and_two_derivatives(loop, rng):
    function = compiled(loop, ops.scan, FREE)
    for rows, length in (3, 4), (1, 1):
        given = arrays(rng, rows, length)
        expected = compiled(loop, in_python, [x.shape for x in given])(*given)
        for actual, wanted in zip(function(*given), expected, strict=True):
            np.testing.assert_allclose(actual, wanted, 1e-9, 1e-11)


@pytest.mark.parametrize("loop", BY_ROWS)
def test_one_program_takes_any_rows_with_the_same_bits_on_any_threads(
    loop, rng, set_threads, plans_made
):
    function, results = compiled(loop, ops.scan, FREE, "float32", order=1), []
    given = arrays(rng, 500, 9, "float32")
    for threads in 1, 2, 5:
        set_threads(threads)
        results.append(function(*given))
    assert len({b"".join(x.tobytes() for x in each) for each in results}) == 1
    few = function(given[0][-7:], given[1][-7:], *given[2:])
    np.testing.assert_allclose(few[0], results[0][0][-7:], 1e-5, 1e-6)
    assert len(plans_made) == 1


def test_the_program_does_not_grow_with_the_length(rng, plans_made):
    function = compiled(recurrent, ops.scan, FREE, order=1)
    for length in 300, 10_000:
        function(*arrays(rng, 2, length))
    short, long = (len(plan.instructions()) for plan in plans_made)
    assert abs(long - short) <= 4


def test_no_steps_and_no_rows(rng):
    function = compiled(recurrent, ops.scan, FREE, order=1)
    given = arrays(rng, 3, 0)
    last, ys, _, of_h, of_w, _ = function(*given)
    assert ys.shape == (3, 0, WIDTH) and not of_w.any()
    np.testing.assert_allclose([last, of_h], [given[1], np.cos(given[1])])
    assert function(*arrays(rng, 0, 4))[1].shape == (0, 4, WIDTH)


def test_each_step_draws_anew_and_the_gradient_sees_the_same_numbers():
    x, seed = graph.placeholder((None, 50)), random.SeedGenerator(0)
    before = random.uniform(ops.shape(x), seed=seed)

    def step(h, _):
        noise = random.uniform(ops.shape(h), seed=seed)
        return h * noise, (noise, before)

    last, (noise, same) = ops.scan(step, x, length=3)
    outputs = [noise, same, *graph.grad(ops.sum(last), [x])]
    noise, same, slope = graph.function([x], outputs)(np.ones((2, 50)))
    assert len(np.unique(noise)) == 300 and len(np.unique(same)) == 100
    np.testing.assert_allclose(slope, noise.prod(0), 1e-6)


def test_a_bad_index_in_a_step_changes_no_variable():
    table, ids = pynet.Variable(np.ones((3, 2), "float32")), graph.placeholder((None, 4), "int32")

    def step(total, ids):
        return total + ops.take(table, ids + ops.cast(total[:, 0], "int32") * 0, 0), None

    total = ops.scan(step, ops.zeros((ops.shape(ids)[0], 2)), ids.T)[0]
    function = graph.function([ids], total, {table: table + 1})
    with pytest.raises(ValueError, match="index 7"):
        function([[0, 1, 7, 2]])
    assert table.numpy().max() == 1


@pytest.mark.parametrize("wrap", [lambda f: f, pynet.function])
def test_under_a_tape(wrap):
    w = pynet.Variable(1.5)

    @wrap
    def slope(x):
        with pynet.GradientTape() as tape:
            y = ops.fori_loop(1, 4, lambda i, y: y * w + i, x)
            y = ops.cond(x > 0, lambda: y, lambda: -y)
        return tape.gradient(y, w)

    assert [float(slope(np.float32(x))) for x in (2, -2)] == [18.5, 8.5]


def test_the_idle_branch_leaves_no_trace():
    w, count, table = pynet.Variable(4.0), pynet.Variable(0), np.arange(3.0)

    @pynet.function
    def run(sign, index):
        def root():
            count.assign_add(1)
            return ops.sqrt(sign * w) * ops.take(table, index)

        with pynet.GradientTape() as tape:
            y = ops.cond(sign > 0, root, lambda: 3 * w)
        return y, tape.gradient(y, w)

    assert tuple(map(float, run(np.float32(1), np.int32(2)))) == (4, 0.5)
    assert tuple(map(float, run(np.float32(-1), np.int32(9)))) == (12, 3)
    assert int(count) == 1


def test_a_step_cannot_assign():
    total = pynet.Variable(0.0, name="total")
    run = pynet.function(lambda xs: ops.scan(lambda c, x: (c, total.assign_add(x)), 0.0, xs))
    with pytest.raises(ValueError, match=r"assigns to .*total.*Carry the value"):
        run(np.ones(3))


@pytest.mark.parametrize(
    ("step", "xs", "message"),
    [
        (lambda c, x: (c + x, None), np.ones((3, 2)), "keep the shape and type"),
        (lambda c, x: ((c, c), None), np.ones(3), "as many values"),
        (lambda c, x: c, np.ones(3), "must return a pair"),
        (lambda c, x: (c, x), (np.ones(3), np.ones(4)), "equally long"),
        (lambda c, x: (c, x), None, "or a length"),
    ],
)
def test_errors(step, xs, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pynet.function(lambda xs: ops.scan(step, 0.0, xs))(xs)


def test_dicts_are_matched_by_their_keys():
    def step(carry, x):
        return {"n": carry["n"] + 1, "total": carry["total"] + 10 * x}, None

    @pynet.function
    def run(xs):
        last = ops.scan(step, {"total": 0.0, "n": 0.0}, xs)[0]
        return ops.cond(xs[0] > 1, lambda: {"n": 0.0, "total": 0.0}, lambda: last)

    assert run(np.array([1.0, 2.0, 3.0])) == {"total": 60, "n": 3}


def test_a_carry_takes_the_type_that_a_step_gives_it():
    total = pynet.function(lambda x: ops.fori_loop(0, 2, lambda i, c: c + x[i], 0))
    x = graph.placeholder((2,), "float64")
    assert total(np.array([0.5, 2.0])) == 2.5
    assert (
        ops.fori_loop(0, 2, lambda i, c: c + x[i], 0.0 * ops.cast(x[0], "float32")).eval(
            {x: [1e9, 1]}
        )
        == 1e9 + 1
    )


@pytest.mark.parametrize("other", [lambda x: (None, x), lambda x: (x[:1], None)])
def test_branches_must_return_the_same_shapes(other):
    run = pynet.function(lambda x: ops.cond(x[0] > 0, lambda: (x, None), lambda: other(x)))
    with pytest.raises(ValueError, match="same shapes"):
        run(np.ones(3))


def test_an_idle_branch_may_have_bad_labels():
    @pynet.function
    def loss(label, logits):
        return ops.cond(label >= 0, lambda: ops.softmax_cross_entropy(label, logits), lambda: 0.0)

    assert loss(np.int32(-1), np.zeros(2, "float32")) == 0
