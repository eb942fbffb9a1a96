"""Recurrent layers against NumPy's float64, one sequence and one step at a time."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pynet
from pynet import layers, ops
from tests.oracles import finite_differences

pytestmark = pytest.mark.usefixtures("device")


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def simple_step(x, states, kernel, recurrent, bias):
    return [np.tanh(x @ kernel + states[0] @ recurrent + bias)]


def gru_step(x, states, kernel, recurrent, bias):
    (h,), after = states, bias.ndim == 2
    z, r, n = np.split(x @ kernel + (bias[0] if after else bias), 3)
    hz, hr, hn = np.split(h @ recurrent + (bias[1] if after else 0), 3)
    z, r = sigmoid(z + hz), sigmoid(r + hr)
    recalled = r * hn if after else (r * h) @ recurrent[:, -len(h) :]
    return [z * h + (1 - z) * np.tanh(n + recalled)]


def lstm_step(x, states, kernel, recurrent, bias):
    i, f, g, o = np.split(x @ kernel + states[0] @ recurrent + bias, 4)
    c = sigmoid(f) * states[1] + sigmoid(i) * np.tanh(g)
    return [sigmoid(o) * np.tanh(c), c]


KINDS = {
    "simple": (layers.SimpleRNN, {}, simple_step),
    "gru": (layers.GRU, {}, gru_step),
    "old gru": (layers.GRU, {"reset_after": False}, gru_step),
    "lstm": (layers.LSTM, {}, lstm_step),
}


def unrolled(step, weights, x, starts, mask, backwards, zeroes):
    """Return the output of each step, and then the last states."""
    sequences, finals, order = [], [], -1 if backwards else 1
    for row, real, *states in zip(x[:, ::order], mask[:, ::order], *starts, strict=True):
        outputs = [zeros := np.zeros_like(states[0])]
        for item, is_real in zip(row, real, strict=True):
            states = step(item, states, *weights) if is_real else states
            outputs.append(states[0] if is_real else zeros if zeroes else outputs[-1])
        sequences.append(outputs[1:])
        finals.append(states)
    return [np.array(sequences), *np.swapaxes(finals, 0, 1)]


@pytest.mark.parametrize(("backwards", "zeroes"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("kind", KINDS)
def test_values_and_gradients_with_holes_and_initial_states(kind, backwards, zeroes, rng):
    make, settings, step = KINDS[kind]
    settings = settings | {"go_backwards": backwards, "zero_output_for_mask": zeroes}
    layer = make(3, return_sequences=True, return_state=True, dtype="float64", **settings)
    layer.build((None, None, 2))
    layer.set_weights(weights := [rng.normal(0, 0.7, w.shape) for w in layer.weights])
    x, starts = rng.normal(size=(3, 5, 2)), list(rng.normal(size=(1 + (kind == "lstm"), 3, 3)))
    mask = np.array([[0, 1, 0, 1, 1], [1, 1, 1, 0, 0], [0, 0, 0, 0, 0]], bool)

    def expected(x, *others):
        return unrolled(step, others[:3], x, others[3:], mask, backwards, zeroes)

    with pynet.GradientTape() as tape:
        tape.watch([x, *starts])
        results = layer(x, initial_state=starts, mask=mask)
        total = sum(ops.sum(ops.sin(y)) for y in results)
    arrays = [x, *weights, *starts]
    for actual, wanted in zip(results, expected(*arrays), strict=True):
        assert_allclose(actual, wanted, 1e-12, 1e-13)
    slopes = finite_differences(lambda *a: sum(np.sin(y).sum() for y in expected(*a)), arrays)
    gradients = tape.gradient(total, [x, *layer.weights, *starts])
    for actual, wanted in zip(gradients, slopes, strict=True):
        assert_allclose(actual, wanted, 1e-5, 1e-7)


def stack(*middle, rows=None, shape=(None, 3), dtype="float32"):
    pynet.utils.set_random_seed(0)
    made = [make(dtype=dtype) for make in middle]
    return pynet.Sequential([pynet.Input(shape, rows, dtype), *made, layers.Dense(1, dtype=dtype)])


def each(make, *args, **kwargs):
    return lambda dtype: make(*args, **kwargs, dtype=dtype)


def both_ways(make, *args, **kwargs):
    return lambda dtype: layers.Bidirectional(make(*args, **kwargs, dtype=dtype))


STACKS = {
    "one": [each(layers.LSTM, 19)],
    "masked": [
        each(layers.Masking),
        both_ways(layers.GRU, 7, return_sequences=True),
        each(layers.LSTM, 5, go_backwards=True),
    ],
    # Batch statistics and clipping part the two loops, and each from its gradient.
    "in phases": [
        each(layers.GRU, 9, return_sequences=True),
        each(layers.BatchNormalization),
        each(layers.LSTM, 17, return_sequences=True),
        each(layers.GlobalAveragePooling1D),
    ],
}


def data(rng, rows, length=11):
    x = rng.normal(size=(rows, length, 3)).astype("float32")
    x[::3, -4:] = x[1::3, :2] = 0
    return x, x[:, 5, :1]


@pytest.mark.parametrize("rows", [37, 700])
@pytest.mark.parametrize("name", STACKS)
def test_a_batch_is_the_same_in_slices_and_on_any_threads(name, rows, rng, set_threads):
    x, y = data(rng, rows)
    results = []
    for threads in 1, 2, 5:
        set_threads(threads)
        model = stack(*STACKS[name])
        start = model.get_weights()
        model.compile(pynet.optimizers.SGD(1.0, global_clipnorm=1e6), "mse")
        model.train_on_batch(x, y)
        results.append([*model.get_weights(), model.predict(x)])
    assert len({b"".join(x.tobytes() for x in one) for one in results}) == 1

    exact = stack(*STACKS[name], dtype="float64")
    exact.set_weights(start)
    with pynet.GradientTape() as tape:  # in another order of rows, and so in other slices
        order = rng.permutation(rows)
        loss = ops.mean(ops.square(exact(x[order].astype("float64"), training=True) - y[order]))
    slopes = tape.gradient(loss, exact.trainable_weights)
    parts = zip(model.trainable_weights, exact.trainable_weights, slopes, strict=True)
    for after, before, slope in parts:
        assert_allclose(after.numpy(), before.numpy() - slope, atol=2e-5)


class OwnCell(layers.Layer):
    state_size = 4

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.dense, self.norm = layers.Dense(4), layers.LayerNormalization()

    def call(self, inputs, states):
        h = ops.tanh(self.norm(self.dense(ops.concatenate([inputs, states[0]], -1))))
        return 2 * h, [h]


@pytest.mark.parametrize("eagerly", [False, True])
def test_an_own_cell_does_what_a_loop_in_python_does(eagerly, rng):
    x, y = data(rng, 6)
    layer = layers.RNN(OwnCell())
    model = pynet.Sequential([pynet.Input((11, 3)), layers.Masking(), layer])
    with pynet.GradientTape() as tape:
        h = np.zeros((6, 4), "float32")
        for step in x.swapaxes(0, 1):
            h = ops.where(step.any(1, keepdims=True), layer.cell(step, [h])[1][0], h)
        loss = ops.mean(ops.square(2 * h - y))
    slopes = tape.gradient(loss, model.weights)
    expected = [w - g for w, g in zip(model.get_weights(), slopes, strict=True)]
    model.compile(pynet.optimizers.SGD(1.0), "mse", run_eagerly=eagerly)
    assert_allclose(model.train_on_batch(x, y.repeat(4, 1)), loss, 1e-5)
    for actual, wanted in zip(model.get_weights(), expected, strict=True):
        assert_allclose(actual, wanted, atol=1e-4)


@pytest.mark.parametrize("setting", ["dropout", "recurrent_dropout"])
def test_dropout_drops_the_same_features_in_each_step(setting):
    layer = layers.SimpleRNN(40, None, False, "identity", "identity", return_sequences=True)
    setattr(layer, setting, 0.5)
    x = np.ones((50, 3, 40), "float32")
    y = layer(x, training=True)
    kept, dropped = ([2, 4, 6], [0, 0, 0]) if setting == "dropout" else ([1, 3, 7], [1, 1, 1])
    courses, counts = np.unique(y.swapaxes(1, 2).reshape(-1, 3), axis=0, return_counts=True)
    assert courses.tolist() == [dropped, kept] and abs(counts[0] - 1000) < 100
    assert (layer(x, training=True) != y).any()
    assert_array_equal(layer(x)[0, :, 0], [1, 2, 3])


def adder(**settings):
    return layers.SimpleRNN(1, None, False, "ones", "ones", **settings)


class Streaming(pynet.Model):
    def __init__(self):
        super().__init__()
        self.inner = adder(stateful=True)

    def call(self, x):
        return self.inner(x)


def built(model):
    model.build((2, None, 1))
    return model


@pytest.mark.parametrize(
    "make",
    [
        lambda: pynet.Sequential([pynet.Input((None, 1), 2), adder(stateful=True)]),
        lambda: pynet.Sequential([adder(stateful=True, batch_input_shape=(2, 3, 1))]),
        lambda: pynet.Sequential([built(pynet.Sequential([adder(stateful=True)]))]),
        lambda: built(pynet.Sequential([adder(stateful=True)])),
        lambda: pynet.Sequential([adder(stateful=True)]),
        lambda: built(Streaming()),
        Streaming,
    ],
)
@pytest.mark.parametrize("first", ["call", "predict"])
def test_a_stateful_model_goes_on_from_batch_to_batch(make, first):
    model, x = make(), np.ones((2, 3, 1), "float32") * [[[1]], [[10]]]
    assert_array_equal(model(x) if first == "call" else model.predict(x), [[3], [30]])
    assert_array_equal(model.predict(np.tile(x, (2, 1, 1)), 2), [[6], [60], [9], [90]])
    model.reset_states()
    assert_array_equal(model(x), [[3], [30]])
    with pytest.raises(ValueError, match=r"each of 2 rows.*batch_size=2"):
        model.predict(x[:1])


def test_fit_takes_the_rows_of_a_stateful_model_in_order():
    model, x = Streaming(), np.arange(40.0).reshape(40, 1, 1)
    model.compile(pynet.optimizers.SGD(0.0), "mse")
    sums = x.reshape(20, 2).cumsum(0).reshape(40, 1)
    assert model.fit(x, sums, 2, verbose=0).history["loss"] == [0]


def test_a_stateful_layer_refuses_an_initial_state():
    layer, x = adder(stateful=True), np.ones((2, 3, 1))
    assert [layer(x)[0, 0], layer(x)[0, 0]] == [3, 6]
    with pytest.raises(ValueError, match="takes no initial_state"):
        layer(x, initial_state=np.ones((2, 1)))


@pytest.mark.parametrize("make", [layers.GRU, layers.LSTM])
def test_a_large_stateful_batch_trains_as_a_plain_one_from_zeros(make, rng):
    (x, y), results = data(rng, 96), []
    for stateful in False, True:
        middle = [each(make, 20, stateful=stateful, return_sequences=s) for s in (True, False)]
        model = stack(each(layers.Masking), *middle, rows=96 if stateful else None)
        model.compile(pynet.optimizers.SGD(1.0), "mse")
        model.train_on_batch(x, y)
        results.append(model.get_weights())
    for plain, stateful in zip(*results, strict=True):
        assert_allclose(stateful, plain, atol=1e-6)


def test_a_loop_may_return_only_whole_numbers():
    def leaders(x):
        steps = ops.swapaxes(x, 0, 1)
        return ops.scan(lambda c, y: (c + y, ops.argmax(c + y, 1)), 0 * x[:, 0], steps)[1].T

    model = pynet.Sequential([pynet.Input((3, 2)), layers.Lambda(leaders)])
    x = np.array([[[1, 0], [0, 2], [3, 0]]], "float32")
    assert model.predict(x).tolist() == [[0, 1, 0]]
    x[0, 1, 1] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        model.predict(x)


@pytest.mark.parametrize(
    "connect",
    [
        lambda layer, x: ops.fori_loop(0, 2, lambda i, h: layer(h) + 1, x),
        lambda layer, x: ops.cond(ops.sum(x) > 0, lambda: layer(x), lambda: x),
    ],
)
def test_a_layer_in_a_loop_between_layers_is_refused_and_not_left_untrained(connect):
    x, dense = pynet.Input((2,)), layers.Dense(2, name="hidden")
    with pytest.raises(ValueError, match=r'"hidden" is called within a loop.*`call`'):
        pynet.Model(x, connect(dense, x))
    assert len(pynet.Model(x, connect(ops.tanh, dense(x))).weights) == 2


def test_memory_grows_with_the_length_and_the_program_does_not(plans_made, rng):
    model = stack(*STACKS["masked"])
    model.compile("adam", "mse")
    for length in 1000, 10_000:
        model.train_on_batch(*data(rng, 2, length))
    short, long = plans_made[-2:]
    assert abs(len(long.instructions()) - len(short.instructions())) <= 8
    sizes = [sum(max(b.bytes, b.row_bytes) for b in plan.buffers) for plan in (short, long)]
    assert 5 < sizes[1] / sizes[0] < 10.5


def test_an_outer_loop_draws_new_dropout_for_each_of_its_steps():
    layer = layers.GRU(8, dropout=0.5)

    @pynet.function
    def sample(x):
        return ops.scan(lambda c, _: (c, layer(x, training=True)), 0.0, length=3)[1]

    assert len(np.unique(sample(np.ones((2, 4, 20), "float32")), axis=0)) == 3


class Counting(layers.Layer):
    state_size = 1

    def get_initial_state(self, batch_size):
        return [{"total": ops.zeros((batch_size, 1)), "n": ops.zeros((batch_size, 1))}]

    def call(self, x, states):
        new = {"n": states[0]["n"] + 1, "total": states[0]["total"] + x}
        return new["total"] / new["n"], [new]


def test_states_in_a_dict_go_by_their_keys():
    assert layers.RNN(Counting())(np.array([[[10.0], [20.0], [60.0]]])) == 30


def test_hogwild_refuses_a_stateful_model():
    model = Streaming()
    model.compile("sgd", "mse")
    with pytest.raises(ValueError, match="stateful model takes whole batches"):
        model.fit(np.ones((4, 1, 1)), np.ones(4), 2, strategy=pynet.parallel.Hogwild())
