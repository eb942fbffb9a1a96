"""GradientTape: the same code on arrays and compiled, against calculus and finite differences."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pynet
from pynet import GradientTape, Variable, layers, ops
from pynet.graph import joining

RNG = np.random.default_rng(0)


@pytest.fixture(params=["arrays", "compiled"])
def mode(request):
    return pynet.function if request.param == "compiled" else lambda function: function


def network(*middle, dtype="float64"):
    pynet.utils.set_random_seed(0)
    ends = layers.Dense(5, "tanh", dtype=dtype), layers.Dense(2, dtype=dtype)
    return pynet.Sequential([pynet.Input((3,), dtype=dtype), ends[0], *middle, ends[1]])


def by_differences(function, x, step=1e-6):
    units = np.eye(x.size).reshape(x.size, *x.shape) * step
    slopes = [(function(x + unit) - function(x - unit)) / (2 * step) for unit in units]
    return np.moveaxis(np.array(slopes), 0, -1).reshape(np.shape(slopes[0]) + x.shape)


FORMULAS = {
    "operators": lambda x: (2 - x) * x / (3 + x**2) - abs(-x) ** 1.5,
    "products": lambda x: x @ x.T,
    "methods": lambda x: x.mean(0) * x.sum(axis=1, keepdims=True) + x.max() - x.min(axis=0),
    "shapes": lambda x: x.reshape(3, 4)[1:, ::2] * x.astype("float64")[0, 1],
    "indices": lambda x: x[np.array([0, 0, 2])] ** 2,
    "operations": lambda x: ops.logsumexp(ops.concatenate([x, ops.sin(x)], 1), axis=0),
    "lists": lambda x: ops.mean([x.sum(), ops.sum(x * x)]) + sum([x[0], x[1] ** 2]),
    "masks": lambda x: ops.where(x > 0, x * x, ops.exp(x)) * (x < 1),
    "arrays": lambda x: np.arange(3) * x + np.ones((4, 1)) / (2 + x * x),
    "noise": lambda x: pynet.random.normal((4, 3), x, x * x, "float64", seed=1),
    "dropout": lambda x: pynet.random.dropout(x, 0.5, seed=1) ** 2,
    "losses": lambda x: pynet.losses.huber(x[:2], x[2:]) + pynet.regularizers.L2(0.5)(x),
}


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("source", ["variable", "tensor"])
def test_gradients_match_finite_differences(mode, name, source):
    formula, start = FORMULAS[name], np.random.default_rng(1).normal(size=(4, 3))
    variable = Variable(start)

    @mode
    def slope(x):
        x = variable if source == "variable" else ops.convert_to_tensor(x)
        with GradientTape() as tape:
            tape.watch(x)
            y = formula(x)
            y += y * y
        return tape.gradient(y, x)

    def total(x):
        y = np.asarray(formula(x))
        return np.sum(y + y * y)

    assert_allclose(slope(start).numpy(), by_differences(total, start), rtol=1e-5, atol=1e-6)


def test_a_networks_gradients_come_arranged_like_the_sources(mode):
    model, x, y = network(), RNG.normal(size=(6, 3)), RNG.normal(size=(6, 2))
    kernel, bias = model.weights[0], model.weights[3]

    @mode
    def slopes(x, y):
        with GradientTape() as tape:
            loss = pynet.losses.MeanSquaredError()(y, model(x)) + ops.sum(kernel**2)
        return tape.gradient(loss, {"kernel": kernel, "bias": [bias]})

    def loss_at(variable, value):
        before = variable.numpy()
        variable.assign(value)
        loss = np.mean((model.predict(x) - y) ** 2) + np.sum(kernel.numpy() ** 2)
        variable.assign(before)
        return loss

    found = slopes(x, y)
    for variable, slope in (kernel, found["kernel"]), (bias, found["bias"][0]):
        expected = by_differences(lambda v, x=variable: loss_at(x, v), variable.numpy())
        assert_allclose(slope, expected, atol=1e-7)


def test_tapes_nest_to_any_depth(mode):
    @mode
    def derivatives(x):
        with GradientTape() as third:
            third.watch(x)
            with GradientTape() as second:
                second.watch(x)
                with GradientTape() as first:
                    first.watch(x)
                    y = ops.sin(x) * x
                dy = first.gradient(y, x)
            d2y = second.gradient(dy, x)
        return dy, d2y, third.gradient(d2y, x)

    x = np.linspace(0, 2, 5)
    sin, cos = np.sin(x), np.cos(x)
    assert_allclose(
        derivatives(x), [sin + x * cos, 2 * cos - x * sin, -3 * sin - x * cos], atol=1e-12
    )


def test_a_persistent_tape_differentiates_its_own_gradients(mode):
    @mode
    def curvature(x):
        with GradientTape(persistent=True) as tape:
            tape.watch(x)
            slope = tape.gradient(ops.power(x, 4), x)
        return tape.gradient(slope, x)

    assert_allclose(curvature(np.array([1.0, 2.0])), [12, 48])


def test_what_is_computed_outside_the_block_is_a_constant(mode):
    w = Variable(3.0)

    @mode
    def slope():
        before = w * w
        with GradientTape() as tape:
            with tape.stop_recording():
                paused = w * 5
            y = before * w + paused + ops.stop_gradient(w * 7)
        return tape.gradient(y, w)

    assert slope() == 9


def test_a_target_from_the_same_network_outside_the_block_passes_no_gradient(mode):
    model, x = network(), RNG.normal(size=(4, 3))

    @mode
    def slope(x):
        target = model(x) + 1
        with GradientTape() as tape:
            loss = ops.sum((model(x) - target) ** 2)
        return tape.gradient(loss, model.weights[-1])

    assert_allclose(slope(x), [-8, -8])


def test_statements_take_effect_in_order(mode):
    a, b, optimizer = Variable(1.0), Variable(10.0), pynet.optimizers.SGD(0.25)

    @mode
    def run():
        with GradientTape(persistent=True) as tape:
            y = a * a * b
        optimizer.apply([tape.gradient(y, a)], [a])  # 1 - 20 / 4
        by_b = tape.gradient(y, b)  # of the value that `a` had
        with GradientTape() as tape:
            y = a * a
        optimizer.apply_gradients([(tape.gradient(y, a), a)])  # -4 + 8 / 4
        b.assign(a * 3)
        b.assign_add(1)
        return by_b

    assert (run(), float(a), float(b), int(optimizer.iterations)) == (1, -2, -5, 2)


def test_a_copy_of_a_variable_keeps_its_value_in_compiled_code():
    a, b = Variable(1.0), Variable(2.0)

    @pynet.function
    def swap():
        kept = ops.convert_to_tensor(a)
        a.assign(b)
        b.assign(kept)

    swap()
    assert (float(a), float(b)) == (2, 1)


def test_the_gradient_belongs_to_the_same_noise_and_statistics(mode):
    model = network(
        layers.BatchNormalization(dtype="float64"), layers.Dropout(0.5, dtype="float64")
    )
    x, kernel = RNG.normal(size=(8, 3)), model.weights[-2]

    @mode
    def both(x):
        with GradientTape() as tape:
            y = ops.sum(model(x, training=True)) + ops.sum(model(x, training=True) * 2)
        return y, ops.sum(tape.gradient(y, kernel) * kernel)

    results = np.array([both(x) for _ in range(3)])
    assert_allclose(results[:, 0], results[:, 1])  # y is linear in the last kernel
    assert len(set(results[:, 0])) == 3


def test_jacobians_and_output_gradients(mode):
    model, x, weights = network(), RNG.normal(size=(4, 3)), RNG.normal(size=(4, 2))

    @mode
    def derivatives(x, weights):
        with GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = model(x)
        return tape.jacobian(y, x), tape.batch_jacobian(y, x), tape.gradient(y, x, weights)

    whole, by_row, weighted = derivatives(x, weights)
    expected = by_differences(model.predict, x)
    assert_allclose(whole, expected, atol=1e-8)
    assert_allclose(by_row, np.einsum("rorc->roc", expected), atol=1e-8)
    assert_allclose(weighted, np.tensordot(weights, expected), atol=1e-8)


def test_unconnected_and_unwatched_sources(mode):
    used, unused, frozen = Variable(2.0), Variable([1.0, 1.0]), Variable(5.0, trainable=False)

    @mode
    def slopes(watch, unconnected):
        with GradientTape() as tape:
            tape.watch(watch)
            y = used * frozen
        return tape.gradient(y, [used, unused, frozen], unconnected_gradients=unconnected)

    assert slopes([], None) == [5, None, None]
    np.testing.assert_equal([x.tolist() for x in slopes([frozen], "zero")], [5, [0, 0], 2])


def test_a_saturated_softmax_keeps_its_gradient_in_a_cross_entropy(mode):
    layer = layers.Dense(2, "softmax", use_bias=False)
    layer.build((None, 1))
    layer.set_weights([np.array([[40, -40]])])

    @mode
    def slope(x, y):
        with GradientTape() as tape:
            loss = pynet.losses.SparseCategoricalCrossentropy()(y, layer(x))
        return tape.gradient(loss, layer.kernel)

    assert_allclose(slope(np.ones((1, 1), "float32"), np.array([1])), [[1, -1]])


def test_added_losses_are_those_of_the_latest_call(mode):
    class Penalizing(layers.Layer):
        def call(self, x):
            self.add_loss(ops.sum(x))
            return x

    dense = layers.Dense(1, kernel_initializer="ones", kernel_regularizer=pynet.regularizers.L2(1))
    model = pynet.Sequential([pynet.Input((2,)), dense, Penalizing()])

    @mode
    def losses(x):
        with GradientTape() as tape:
            model(x * 100)
            model(x)
            found = model.losses
            total = sum(found)
        return found, model.layers[1].losses, tape.gradient(total, dense.kernel)

    found, inner, slope = losses(np.array([[1, 2]], "float32"))
    assert (found, inner, slope.tolist()) == ([3, 2], [3], [[3], [4]])


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        (lambda w, v: v * 2, "depends on none"),
        (lambda w, v: ops.cast(ops.argmax(w), "float32"), "integers"),
        (lambda w, v: ops.stop_gradient(w), "stop_gradient"),
    ],
)
def test_a_gradient_that_does_not_exist_is_an_error_that_names_the_line(mode, target, cause):
    w, v = Variable([1.0, 2.0]), Variable(1.0)

    def slope():
        with GradientTape() as tape:
            y = target(w, v)
        return tape.gradient(y, [w])

    line = slope.__code__.co_firstlineno + 3
    with pytest.raises(ValueError, match=f"test_tape.py, line {line} doesn't exist.*{cause}"):
        mode(slope)()


def test_a_second_derivative_needs_a_persistent_tape(mode):
    w = Variable(1.0)

    @mode
    def twice():
        with GradientTape() as tape:
            y = w * w
        return tape.gradient(y, w), tape.gradient(y, w)

    with pytest.raises(RuntimeError, match="persistent=True"):
        twice()


def _written_into(y):
    buffer = np.zeros_like(y)
    buffer[0] = y[0]
    return buffer


@pytest.mark.parametrize(
    "through", [np.linalg.norm, np.cumsum, lambda y: y.cumsum(), lambda y: y.dot(y), _written_into]
)
def test_no_gradient_is_cut_silently_by_numpy(through):
    w = Variable([1.0, 2.0])
    with GradientTape(persistent=True) as tape:
        cut = through(w * 2)
        y, meant = ops.sum(w) + ops.sum(cut), ops.sum(w) + ops.sum(ops.stop_gradient(cut))
    with pytest.raises(TypeError, match="NumPy has made or changed"):
        tape.gradient(y, w)
    assert tape.gradient(meant, w).tolist() == [1, 1]


def test_a_plain_array_is_no_source_where_numpy_may_have_worked_on_it():
    x = np.array([1.0, 2.0])
    with GradientTape() as tape:
        tape.watch(x)
        y = ops.sin(x) + x**2
    with pytest.raises(TypeError, match="convert_to_tensor"):
        tape.gradient(y, x)


def test_a_buffer_may_be_refilled_before_the_gradient_is_taken():
    w, buffer, total = Variable([1.0, 1.0]), np.zeros(2, "float32"), 0
    with GradientTape() as tape:
        for value in 1, 10:
            buffer[:] = value
            total += ops.sum(w * buffer)
    buffer[:] = 0
    assert tape.gradient(total, w).tolist() == [11, 11]


def test_a_loop_compiles_nothing_after_its_first_turn_and_keeps_no_model_alive(monkeypatch):
    model, optimizer, x = network(), pynet.optimizers.Adam(), RNG.normal(size=(4, 3))

    def turn(model, optimizer, factor):
        with GradientTape() as tape:
            loss = factor * ops.mean(model(x, training=True)[:, 0] ** 2)
        optimizer.apply(tape.gradient(loss, model.weights), model.weights)

    turn(model, optimizer, 0.5)
    with monkeypatch.context() as patch:
        patch.setattr(pynet.graph.Function, "__init__", None)
        turn(model, optimizer, 0.25)
    kernel = weakref.ref(model.weights[0].op)
    del model, optimizer
    gc.collect()
    assert kernel() is None


def test_one_output_of_a_model_is_a_source_of_another(mode):
    inputs = pynet.Input((1,))
    hidden = layers.Dense(1, kernel_initializer="ones")(inputs)
    model = pynet.Model(inputs, [layers.Rescaling(3.0)(hidden), hidden])

    @mode
    def slope(x):
        with GradientTape() as tape:
            last, first = model(x)
            y = last + first
        return tape.gradient(y, first)

    assert slope(np.ones((1, 1), "float32")) == 4


def test_freezing_after_the_forward_pass_takes_no_gradient_away(mode):
    layer = layers.Dense(1, use_bias=False)
    layer.build((None, 1))

    @mode
    def slope(x):
        layer.trainable = True
        with GradientTape() as tape:
            y = layer(x)
        layer.trainable = False
        return tape.gradient(y, layer.kernel)

    assert slope(np.full((1, 1), 7, "float32")) == 7


def test_a_hand_written_optimizer_computes_at_once_and_an_outdated_formula_is_refused():
    w, expected, speed, plain_speed = Variable(3.0), 3.0, 0, 0
    anchor = ops.stop_gradient(w)
    for _ in range(6):
        with GradientTape() as tape:
            loss = w * w
        speed = 0.9 * speed + tape.gradient(loss, w) + 0.5 * w
        w.assign_sub(0.1 * speed)
        plain_speed = 0.9 * plain_speed + 2.5 * expected
        expected -= 0.1 * plain_speed
    assert_allclose(float(w), expected, rtol=1e-5)
    with GradientTape(), pytest.raises(ValueError, match="has changed since"):
        w - anchor


@pytest.mark.parametrize("name", FORMULAS)
def test_a_long_history_gives_the_same_call_by_call(name, monkeypatch):
    model = network(layers.Dropout(0.5, seed=1, dtype="float64"))
    start, dropout = RNG.normal(size=(4, 3)), model.layers[1]

    def derivatives():
        for state in dropout._state:
            state.assign([1, 0])
        x = ops.convert_to_tensor(start)
        with GradientTape() as outer:
            with GradientTape() as inner:
                y = FORMULAS[name](x) * ops.sum(
                    model(x, training=True) * model.weights[-1] + model(x)
                )
            slope = inner.gradient(y, x)
            size = ops.sum(slope**2)
        return [slope, *outer.gradient(size, [x, *model.weights], unconnected_gradients="zero")]

    with monkeypatch.context() as patch:
        patch.setattr(joining, "_SHORT_HISTORY", 0)
        patch.setattr(joining._Chain, "tensors", None)
        by_call = derivatives()
    for found, expected in zip(by_call, derivatives(), strict=True):
        assert_allclose(found, expected, atol=1e-9)


def test_a_layer_on_arrays_may_branch():
    class Branching(layers.Layer):
        def call(self, x):
            return x * 2 if ops.sum(x) > 0 else x * 3

    for layer in Branching(), pynet.Sequential([Branching()]):
        for value, expected in (1.0, 2), (-1.0, 3):
            x = ops.convert_to_tensor([[value]])
            with GradientTape() as tape:
                y = layer(x)
            assert (y, layer(x), tape.gradient(y, x)) == (value * expected, y, expected)
