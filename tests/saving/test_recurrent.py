"""Recurrent layers, masks and loops go through files and copies."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

import pynet
from pynet import layers, ops
from tests.interop.recurrent import MODELS, data_for, stateful
from tests.saving.models import assert_trains_alike

X = np.random.default_rng(0).normal(size=(3, 5, 3)).astype("float32")


def with_dropout(library):
    seeded = layers.GRU(3, return_sequences=True, dropout=0.3, seed=1)
    stack = [seeded, layers.Bidirectional(layers.LSTM(3, recurrent_dropout=0.3))]
    return pynet.Sequential([pynet.Input((5, 3)), *stack]), {}


def with_lambda(library):
    inner = layers.SimpleRNN(3, lambda x: x / (1 + x * x), return_sequences=True)
    each = layers.TimeDistributed(layers.Lambda(lambda x: x * 2))
    return pynet.Sequential([pynet.Input((5, 3)), layers.Bidirectional(inner), each]), {}


def stateful_both_ways(library):
    stack = layers.RNN([layers.LSTMCell(3), layers.GRUCell(5)], stateful=True)
    return pynet.Sequential([pynet.Input((5, 3), 3), layers.Bidirectional(stack)]), {}


def stateful_images(library):
    layer = layers.ConvLSTM2D(3, 2, stateful=True, batch_input_shape=(3, 2, 5, 3, 1))
    return pynet.Sequential([layer]), {}


ALL = [*MODELS, with_dropout, with_lambda, stateful_both_ways, stateful_images]


@pytest.mark.parametrize("build", ALL)
def test_a_loaded_copied_or_cloned_model_goes_on_with_the_same_bits(build, reloaded):
    model, own = build(pynet)
    x, y = data_for(model)
    model.compile("adam", "mse")
    model.train_on_batch(x, y)
    twins = [reloaded(model, *own.values()), copy.deepcopy(model)]
    if not own and build is not with_lambda:  # pickle takes no local classes or functions
        twins.append(pickle.loads(pickle.dumps(model)))
    expected = [model.train_on_batch(x, y), model.predict(x), model.get_weights()]
    for twin in twins:
        assert_equal([twin.train_on_batch(x, y), twin.predict(x), twin.get_weights()], expected)

    clone = pynet.models.clone_model(model)
    assert set(clone.weights).isdisjoint(model.weights)
    clone.set_weights(model.get_weights())
    for layer in model.walk():
        getattr(layer, "reset_state", tuple)()
    assert_equal(clone.predict(x), model.predict(x))


def test_a_checkpoint_holds_the_states(path):
    model, _ = stateful(pynet)
    model.compile("sgd", "mse")
    options = {"batch_size": 3, "shuffle": False, "verbose": 0}
    model.fit(*data_for(model), callbacks=[pynet.callbacks.ModelCheckpoint(path)], **options)
    saved, own = (m.layers[0].states for m in (pynet.models.load_model(path), model))
    assert own[0].numpy().all()
    assert_equal([x.numpy() for x in saved], [x.numpy() for x in own])


@pytest.mark.parametrize("name", ["model.pynet", "model.weights.h5"])
def test_weights_suit_a_stateful_model_of_another_batch_size(name, tmp_path):
    def make(rows):
        return pynet.Sequential([pynet.Input((None, 3), rows), layers.GRU(5, stateful=True)])

    model, streaming = make(3), make(1)
    expected = model.predict(X, batch_size=3)
    model.save_weights(tmp_path / name)
    streaming.load_weights(tmp_path / name)
    steps = [streaming.predict(X[:1, i : i + 1]) for i in range(5)]
    assert_allclose(steps[-1], expected[:1], atol=1e-6)


def test_states_that_no_file_could_vouch_for_are_not_made(tmp_path):
    model = pynet.Sequential([pynet.Input((1, 1), 2**20), layers.SimpleRNN(17, stateful=True)])
    with pytest.raises(ValueError, match=r"a state of .* more than the file holds"):
        model.save(tmp_path / "model.keras")


def test_a_subclass_hands_its_arguments_on_to_the_cell(reloaded):
    class Doubled(layers.LSTM):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)

        def call(self, sequences):
            return 2 * super().call(sequences)

    model = pynet.Sequential([pynet.Input((5, 3)), Doubled(3, "relu", go_backwards=True)])
    model.layers[0].dropout = 0.25
    loaded = reloaded(model, Doubled)
    assert loaded.layers[0].dropout == 0.25
    assert_array_equal(loaded(X), model(X))


def running_sum(x):
    return ops.scan(lambda h, step: (ops.tanh(h + step), None), x[:, 0], ops.swapaxes(x, 0, 1))[0]


def repeated(x):
    return ops.fori_loop(0, 3, lambda _, value: ops.sin(value), x[:, 0])


def either(x):
    return ops.cond(ops.sum(x) > 0, lambda: ops.exp(x[:, 0]), lambda: -x[:, 1])


every_loop = pytest.mark.parametrize("loop", [running_sum, repeated, either])


@every_loop
@pytest.mark.parametrize("name", ["model.pynet", "model.keras"])
def test_a_loop_in_a_named_function_is_saved(loop, name, tmp_path):
    model = pynet.Sequential([pynet.Input((5, 3)), layers.Dense(3), layers.Lambda(loop)])
    model.compile("sgd", "mse")
    model.save(tmp_path / name)
    loaded = pynet.models.load_model(tmp_path / name, {loop.__name__: loop})
    assert_trains_alike(loaded, model, X[:1], X[:1, 0])


@every_loop
def test_a_loop_in_a_lambda_is_refused_when_saving(loop, path):
    model = pynet.Sequential([pynet.Input((5, 3)), layers.Lambda(lambda x: loop(x))])
    with pytest.raises(ValueError, match=r"ops\.scan.*with def"):
        model.save(path)


@every_loop
@pytest.mark.parametrize("name", ["model.pynet", "model.keras"])
def test_a_loop_between_layers_is_refused_when_saving_but_can_be_copied(loop, name, tmp_path):
    x = pynet.Input((5, 3))
    model = pynet.Model(x, layers.Dense(1)(loop(layers.Dense(3)(x))))
    with pytest.raises(ValueError, match="in a layer of your own"):
        model.save(tmp_path / name)
    assert_array_equal(pickle.loads(pickle.dumps(model))(X), model(X))
