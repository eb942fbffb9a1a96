"""One exported file of a loop serves any number of rows and steps."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

import pynet
from pynet import _tree, graph, layers, ops
from tests.interop.common import randomize
from tests.interop.test_onnx import check, noise, open_session, wrapping

SIZES = (1, 1), (2, 7), (5, 3)  # rows and steps


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def padded(rows, steps, *features):
    """Return sequences with steps of zeros at the start, the end and in between."""
    is_real = np.random.default_rng(1).random((rows, steps)) < 0.6
    return (noise(rows, steps, *features).T * is_real.T).T


def on_sequences(*stack, features=(3,)):
    return randomize(pynet.Sequential([pynet.Input((None, *features)), *stack]))


class Smoothing(layers.Layer):
    """A cell whose states have two ranks, and whose output is neither."""

    state_size = (3, 1)

    def build(self, input_shape):
        self.kernel = self.add_weight((input_shape[-1], 3))

    def call(self, x, states):
        count = states[1] + 1
        mean = states[0] + (ops.softmax(x @ self.kernel) - states[0]) / count
        return ops.concatenate([mean, x], 1) ** 2, [mean, count]


RECURRENT = {
    "SimpleRNN": lambda **kwargs: layers.SimpleRNN(4, **kwargs),
    "GRU": lambda **kwargs: layers.GRU(4, dropout=0.5, recurrent_dropout=0.5, **kwargs),
    "GRU, reset before": lambda **kwargs: layers.GRU(1, reset_after=False, **kwargs),
    "LSTM": lambda **kwargs: layers.LSTM(4, **kwargs),
    "LSTM in float64": lambda **kwargs: layers.LSTM(4, dtype="float64", **kwargs),
    "own cell": lambda **kwargs: layers.RNN(Smoothing(), **kwargs),
    "stack": lambda **kwargs: layers.RNN([layers.LSTMCell(2), layers.GRUCell(4)], **kwargs),
}


@pytest.mark.parametrize("masked", [False, True], ids=["whole", "masked"])
@pytest.mark.parametrize("name", RECURRENT)
def test_recurrent_layer(name, masked, path):
    x = pynet.Input((None, 3))
    steps, make = layers.Masking()(x) if masked else x, RECURRENT[name]
    outputs = [
        make()(steps),
        make(return_sequences=True, go_backwards=True)(steps),
        make(return_sequences=True, return_state=True, zero_output_for_mask=True)(steps),
    ]
    model = randomize(pynet.Model(x, _tree.flatten(outputs)))
    assert check(model, path, *([padded(*size, 3)] for size in SIZES))["Loop"] == 3


@pytest.mark.parametrize("length", [None, 7])
def test_a_text_model_in_both_directions(length, path):
    stack = [
        layers.Embedding(4, 3, mask_zero=True),
        layers.Bidirectional(layers.LSTM(2, return_sequences=True)),
        layers.TimeDistributed(layers.Dense(3, "relu")),
        layers.Bidirectional(layers.GRU(2, return_sequences=True), "sum"),
        layers.GlobalAveragePooling1D(),
    ]
    model = randomize(pynet.Sequential([pynet.Input((length,), dtype="int32"), *stack]))
    ids = np.random.default_rng(0).integers(4, size=(5, 7), dtype="int32")
    ids[:, 0] = 1
    check(model, path, *([ids[:rows, : length or steps]] for rows, steps in SIZES))


def test_a_layer_that_is_applied_twice(path):
    x, layer = pynet.Input((None, 3)), layers.GRU(3, return_sequences=True)
    check(randomize(pynet.Model(x, layer(layer(x)))), path, [noise(2, 5, 3)])


def test_sequences_of_images(path):
    stack = [
        layers.Conv3D(2, 3, padding="same"),
        layers.MaxPooling3D(2, padding="same"),
        layers.TimeDistributed(layers.Conv2D(3, 2)),
        layers.Reshape((-1, 6)),
        layers.Conv1D(3, 2, padding="causal"),
        layers.LSTM(2, return_sequences=True),
        layers.Conv1D(2, 1),
    ]
    model = on_sequences(*stack, features=(4, 5, 1))
    check(model, path, *([noise(*size, 4, 5, 1)] for size in SIZES))


def test_a_recurrent_layer_on_each_step(path):
    stack = [layers.TimeDistributed(layers.GRU(2)), layers.LSTM(2)]
    model = on_sequences(*stack, features=(None, 3))
    check(model, path, [noise(2, 3, 4, 3)], [noise(3, 5, 1, 3)])


def by_step(x):
    return ops.swapaxes(x, 0, 1)


def scanned(step, x, **kwargs):
    """Scan the steps of x, carrying something like one of them."""
    last, outputs = ops.scan(step, x[:, 0], by_step(x), **kwargs)
    return [last, by_step(outputs)]


def nested(x):
    def step(carry, item):
        inner = ops.scan(lambda c, y: (ops.tanh(c + y * item), c), carry, by_step(x), reverse=True)
        return inner[0], ops.mean(inner[1], 0)

    return scanned(step, x)


def of_each_type(x):
    def step(carry, item):
        count, seen, wrapped = carry
        return (count + 1, seen | (item > 1), wrapped * 7 + 100), (count, seen, item > 0)

    start = 0, x[:, 0] > 9, ops.cast(x[:, 0] > 0, "uint8")
    (_, *last), (counts, *flags) = ops.scan(step, start, by_step(x))
    return [*last, x * counts[:, None], *map(by_step, flags)]


def convolved(x):
    def step(image, item):
        image = ops.tanh(ops.conv(image, noise(2, 2, 1), padding="same")[..., :1] + item)
        return ops.concatenate([image, -image], -1), image

    steps = by_step(x)[..., None]
    return by_step(ops.scan(step, ops.tile(steps[0], (1, 1, 2)), steps)[1])


def steps_of(x):
    return ops.shape(x)[1]


LOOPS = {
    "scan": lambda x: scanned(lambda c, y: (ops.sin(c) + y, c * y), x),
    "backward": lambda x: scanned(lambda c, y: (ops.sin(c) + y, c * y), x, reverse=True),
    "results that were given": lambda x: scanned(lambda c, y: (y, x[:, -1]), x),
    "no carry": lambda x: ops.scan(lambda c, y: (c, ops.cumsum(y, 1)), None, x)[1],
    "over the rows": lambda x: ops.scan(lambda c, y: (c / 2 + y, c), x[0], x)[1],
    "over scalars": lambda x: ops.scan(lambda c, y: (c / 2 + y, c), 1.0, x[:, 0, 0])[1],
    "over constants": lambda x: x * ops.scan(lambda c, y: (c + y, c), 1.0, noise(3))[1],
    "across the rows": lambda x: scanned(lambda c, y: (y - ops.mean(c, 0), c), x),
    "fixed count": lambda x: ops.fori_loop(0, 3, lambda i, y: ops.cos(y), x),
    "free count": lambda x: ops.fori_loop(1, steps_of(x), lambda i, y: ops.cos(y), x),
    "index": lambda x: ops.fori_loop(
        1, steps_of(x), lambda i, y: y / 2 + ops.take(x, i - 1, 1) * i, x[:, 0]
    ),
    "free length": lambda x: by_step(
        ops.scan(lambda c, _: (ops.cos(c), c), x[:, 0], length=steps_of(x))[1]
    ),
    "cond": lambda x: ops.cond(steps_of(x) > 2, lambda: x * 2, lambda: ops.exp(x)),
    "cond in a loop": lambda x: ops.fori_loop(
        0, steps_of(x), lambda i, y: ops.cond(i % 2 == 0, lambda: y + 1, lambda: ops.sin(y)), x
    ),
    "nested": nested,
    "types": of_each_type,
    "convolution": convolved,
    "gradient": lambda x: graph.grad(ops.sum(nested(x)[1]), [x])[0],
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_users_own_loop(name, path):
    check(wrapping(LOOPS[name], (None, 3)), path, *([noise(*size, 3)] for size in SIZES))


def test_a_loop_has_only_the_results_and_products_that_it_needs(path):
    open_session(on_sequences(layers.LSTM(4)), path)
    (loop,) = [node for node in onnx.load(path).graph.node if node.op_type == "Loop"]
    assert len(loop.output) == 2
    assert [node.op_type for node in loop.attribute[0].g.node].count("MatMul") == 1


def test_each_step_draws_its_own_noise(path):
    def walk(x):
        return scanned(lambda c, y: (c + pynet.random.normal(ops.shape(y)), c), x)[0]

    session = open_session(wrapping(walk, (None, 1)), path)
    (ends,) = session.run(None, {session.get_inputs()[0].name: np.zeros((4000, 16, 1), "float32")})
    assert_allclose(ends.std(), 4, rtol=0.1)  # the same draw in each step would give 16


@pytest.mark.parametrize("wrap", [lambda layer: layer, layers.Bidirectional])
def test_a_stateful_layer_is_refused_with_the_cure(wrap, path):
    stack = [pynet.Input((None, 3), batch_size=2), wrap(layers.GRU(4, stateful=True))]
    with pytest.raises(ValueError, match=r"gru.*/state_0.* inputs and outputs.* initial_state"):
        pynet.Sequential(stack).export(path)
    assert not path.exists()


def test_states_as_inputs_and_outputs_do_what_a_stateful_layer_does(path):
    stack = [pynet.Input((None, 3), batch_size=2), layers.LSTM(4, stateful=True)]
    stateful = randomize(pynet.Sequential(stack))
    x, h, c = pynet.Input((None, 3), name="x"), *(pynet.Input((4,), name=name) for name in "hc")
    model = pynet.Model([x, h, c], layers.LSTM(4, return_state=True)(x, initial_state=[h, c]))
    model.set_weights(stateful.get_weights())
    session, (h, c) = open_session(model, path), np.zeros((2, 2, 4), "float32")
    for piece in np.split(noise(2, 9, 3), [1, 4], axis=1):
        y, h, c = session.run(None, {"x": piece, "h": h, "c": c})
        assert_allclose(y, stateful(piece), atol=1e-5)


def test_sizes_within_a_step_are_taken_from_a_step_that_can_run(path):
    def spread(x):
        def step(i, total):
            return total + ops.ones_like(ops.take(x, i - 1, 1))

        return ops.fori_loop(1, 2, step, x[:, 0])

    check(on_sequences(layers.Lambda(spread)), path, *([noise(*size, 3)] for size in SIZES))
