"""Random graphs, compiled as a whole and compared with NumPy doing one operation at a time."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pynet import graph, ops
from pynet.compiler import regrouping
from tests.ops import reference

pytestmark = pytest.mark.usefixtures("device")

# Each step takes two earlier values. Where NumPy refuses their shapes, the step is left out.
STEPS = {
    "add": lambda xp, a, b: a + b,
    "subtract": lambda xp, a, b: a - b,
    "multiply": lambda xp, a, b: a * xp.tanh(b),
    "multiply and add": lambda xp, a, b: 0.5 * a + b,
    "divide": lambda xp, a, b: a / (1 + b * b),
    "maximum": lambda xp, a, b: xp.maximum(a, b),
    "where": lambda xp, a, b: xp.where(a > 0.25, a - 0.25, 0) * xp.sigmoid(b),
    "relu": lambda xp, a, b: xp.relu(a),
    "negate": lambda xp, a, b: -a,
    "softmax": lambda xp, a, b: xp.softmax(a, -1),
    "product": lambda xp, a, b: xp.tanh(a @ b / 8),
    "dense": lambda xp, a, b: xp.relu(a @ b + b[0]) / 4,
    "product with a transpose": lambda xp, a, b: xp.tanh(a @ b.T / 8),
    "product over rows": lambda xp, a, b: a.T @ b / xp.shape(b)[0],
    "mean": lambda xp, a, b: xp.mean(a),
    "mean of rows": lambda xp, a, b: xp.mean(a, 0),
    "centre": lambda xp, a, b: a - xp.mean(b, 0, keepdims=True),
    "mean of each row": lambda xp, a, b: xp.mean(a, 1, keepdims=True),
    "max of each row": lambda xp, a, b: xp.max(a, 1),
    "max of rows": lambda xp, a, b: xp.max(a, 0),
    "transpose": lambda xp, a, b: a.T,
    "swap": lambda xp, a, b: xp.swapaxes(a, 1, 2),
    "flatten": lambda xp, a, b: xp.reshape(a, (xp.shape(a)[0], -1)),
    "fold": lambda xp, a, b: xp.reshape(a, (xp.shape(a)[0], 2, xp.shape(a)[1] // 2)),
    "new axis": lambda xp, a, b: a[:, None],
    "reverse": lambda xp, a, b: a[..., ::-1],
    "every other column": lambda xp, a, b: a[:, ::2],
    "last row": lambda xp, a, b: a[-1],
    "broadcast": lambda xp, a, b: xp.broadcast_to(a, xp.shape(b)),
    "concatenate": lambda xp, a, b: xp.concatenate([a, b], 1),
    "pad": lambda xp, a, b: xp.pad(a[:, 1:], ((0, 0), (0, 1))),
    "running sum": lambda xp, a, b: xp.cumsum(a, 0) / xp.shape(a)[0],
    "roll": lambda xp, a, b: xp.roll(a, 2, 0),
    "take": lambda xp, a, b: xp.take(a, [0, -1, 0], 1),
}
PROBE_ROWS = 7  # equal to no width, so that a step which suits it suits any number of rows
ROW_COUNTS = [1, 5, 150]

choices = st.integers(0, 99)
recipes = st.lists(
    st.tuples(st.sampled_from(list(STEPS)), choices, choices), min_size=12, max_size=40
)
examples = settings(
    max_examples=150,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


class RandomGraph:
    """Two inputs with rows, four variables, and the steps of a recipe that suit their shapes."""

    def __init__(self, recipe, width, dtype, rows=None):
        self.rng = np.random.default_rng(width)
        self.inputs = [graph.placeholder((rows, width), dtype) for _ in range(2)]
        shapes = (width,), (width, width), (width, width), ()
        self.variables = [graph.Variable(self.rng.normal(size=s), dtype) for s in shapes]
        self.steps = []
        probes = [np.zeros(x.shape) for x in self.variables + self.feeds(PROBE_ROWS)]
        for name, first, second in recipe:
            # Counting from the end favours long chains.
            for shift in range(len(probes)):
                a, b = (~(n % len(probes)) for n in (first, second + shift))
                if (result := self._try(name, probes[a], probes[b])) is not None:
                    probes.append(result)
                    self.steps.append((name, a, b))
                    break
        self.shapes = [probe.shape for probe in probes]

    @staticmethod
    def _try(name, a, b):
        if a.ndim == 0 and name in (
            "softmax",
            "max of rows",
            "running sum",
        ):  # NumPy lets these pass
            return None
        try:
            result = np.asarray(STEPS[name](reference, a, b))
        except (ValueError, IndexError):
            return None
        return result if result.ndim <= 3 and result.shape.count(PROBE_ROWS) <= 1 else None

    def feeds(self, rows):
        return [self.rng.normal(size=(rows, x.shape[1])).astype(x.dtype) for x in self.inputs]

    def run(self, xp, sources):
        """Return the variables, the inputs and the result of each step."""
        values = list(sources)
        for name, a, b in self.steps:
            values.append(STEPS[name](xp, values[a], values[b]))
        return values

    def tensors(self):
        return self.run(ops, self.variables + self.inputs)

    def state(self, feeds):
        return [np.asarray(x, "float64") for x in self.variables + feeds]


def assert_close(actual, expected, tolerance):
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, 0, tolerance * np.abs(expected).max(initial=1))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-5), ("float64", 1e-12)])
@examples
@given(
    recipes, st.sampled_from([2, 6, 40]), st.lists(choices, max_size=3), st.tuples(*[choices] * 4)
)
def test_outputs_and_updates(dtype, tolerance, recipe, width, shown, assigned):
    made = RandomGraph(recipe, width, dtype)
    tensors = made.tensors()
    outputs = [-1, *(n % len(tensors) for n in shown)]
    updates = {}
    for variable, choice in zip(made.variables, assigned, strict=True):
        fitting = [i for i, shape in enumerate(made.shapes) if shape == variable.shape]
        updates[variable] = fitting[choice % len(fitting)]  # may be another variable, or itself
    function = graph.function(
        made.inputs, [tensors[i] for i in outputs], {v: tensors[i] for v, i in updates.items()}
    )
    for rows in ROW_COUNTS:
        feeds = made.feeds(rows)
        expected = made.run(reference, made.state(feeds))
        results = function(*feeds) + [variable.numpy() for variable in updates]
        for actual, index in zip(results, [*outputs, *updates.values()], strict=True):
            assert_close(actual, expected[index], tolerance)


def make_loss(xp, values):
    return sum(xp.mean(xp.tanh(value)) for value in values[-4:])


@examples
@given(recipes, st.sampled_from([2, 6, 40]))
def test_gradients(recipe, width):
    made = RandomGraph(recipe, width, "float64")
    gradients = graph.grad(make_loss(ops, made.tensors()), made.variables + made.inputs)
    function = graph.function(made.inputs, gradients)
    for rows in ROW_COUNTS[:2]:
        feeds = made.feeds(rows)
        assert_slopes(made, made.state(feeds), function(*feeds))


def assert_slopes(made, point, gradients):
    direction = [made.rng.normal(size=x.shape) for x in point]
    above, below = (
        make_loss(np, made.run(reference, map(lambda x, v, h=h: x + h * v, point, direction)))
        for h in (1e-8, -1e-8)
    )
    slope = sum(np.sum(g * v) for g, v in zip(gradients, direction, strict=True))
    assert slope == pytest.approx((above - below) / 2e-8, rel=1e-5, abs=1e-6)


@settings(examples, max_examples=40)
@given(recipes)
def test_same_bits_on_any_number_of_threads(set_threads, recipe):
    made = RandomGraph(recipe, 40, "float32")
    tensors, feeds = made.tensors(), made.feeds(701)
    gradients = graph.grad(make_loss(ops, tensors), made.variables + made.inputs)
    function = graph.function(made.inputs, [tensors[-1], *gradients])
    results = []
    for threads in (1, 2, 5):
        set_threads(threads)
        results.append(function(*feeds))
    assert_close(results[0][0], made.run(reference, made.state(feeds))[-1], 2e-5)
    assert len({b"".join(array.tobytes() for array in arrays) for arrays in results}) == 1


@settings(examples, max_examples=80)
@given(recipes, st.sampled_from([None, 48]), st.sampled_from([6, 16]))
def test_rows_that_are_found_in_fixed_sizes(monkeypatch, set_threads, recipe, declared, width):
    monkeypatch.setattr(regrouping, "_LEAST_ELEMENTS", 1)
    layer, mixing = ("product", 0, 3), ("roll", 0, 0)
    made = RandomGraph([mixing, layer, *recipe], width, "float64", declared)
    tensors, feeds = made.tensors(), made.feeds(48)
    gradients = graph.grad(make_loss(ops, tensors), made.variables + made.inputs)
    function = graph.function(made.inputs, [tensors[-1], *gradients])
    set_threads(1)
    last, *slopes = results = function(*feeds)
    point = made.state(feeds)
    assert_close(last, made.run(reference, point)[-1], 1e-12)
    assert_slopes(made, point, slopes)
    set_threads(3)
    assert [x.tobytes() for x in function(*feeds)] == [x.tobytes() for x in results]
