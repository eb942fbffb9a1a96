"""Recurrent models that the table of layers cannot hold, under Keras and under pynet.

Keras 3.16 is often no oracle for masks. It drops one after a recurrent layer, so later layers,
losses and metrics take the padding for data, and it gives none to a layer with an `initial_state`.
Where a case needs such a mask, it passes it by hand. Keras's max pooling and convolutions ignore
masks, and are left out. So is a masked cell whose output isn't its first state: Keras mixes
them up.
"""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import pynet
from pynet import _tree
from tests.interop.common import randomize
from tests.interop.recurrent import MODELS, data_for, own_cell, stateful
from tests.keras.test_files import assert_same, both_ways, carry

pytestmark = pytest.mark.filterwarnings("ignore:.*does not support masking", "error:Skipping")


def trained(model):
    """Return the losses of two steps, and then the weights."""
    x, y = data_for(model)
    losses = [model.train_on_batch(x, y, return_dict=True)["loss"] for _ in range(2)]
    return [*losses, *model.get_weights()]


def predicted(model):
    return _tree.flatten(model.predict_on_batch(data_for(model)[0]))


def compiled(build, library):
    model, _ = build(library)
    model.compile(library.optimizers.SGD(0.1, 0.9), ["mse"] * len(model.outputs))
    return randomize(model)


@pytest.mark.parametrize("build", [build for build in MODELS if build is not stateful])
def test_a_model_trains_as_in_keras_and_its_files_go_both_ways(build, tmp_path):
    ours, theirs = compiled(build, pynet), compiled(build, keras)
    assert_same(trained(ours), trained(theirs))

    from_keras = carry(theirs, pynet, tmp_path / "theirs.keras", build(pynet)[1])
    to_keras = carry(ours, keras, tmp_path / "ours.keras", build(keras)[1])
    assert_same(to_keras.get_weights(), theirs.get_weights())
    assert_same(to_keras.optimizer.variables, theirs.optimizer.variables)
    expected = predicted(to_keras)
    assert_same(predicted(from_keras), expected)
    assert_same(predicted(ours), expected)
    assert_same(trained(from_keras), trained(ours))


@both_ways
def test_a_stateful_layer_goes_on_from_call_to_call_and_loads_with_zeros(source, target, tmp_path):
    # Under JAX, Keras forgets the states between two steps of `fit` or `predict`.
    model = randomize(stateful(source)[0])
    x, _ = data_for(model)
    expected = [model(x), model(x)]
    assert not np.allclose(*expected)
    loaded = carry(model, target, tmp_path / "model.keras")
    assert_same([loaded(x), loaded(x)], expected)
    assert_same(loaded.layers[0].states, model.layers[0].states)


@both_ways
def test_a_file_of_weights_finds_nested_cells(source, target, tmp_path):
    model, other = randomize(own_cell(source)[0]), own_cell(target)[0]
    model.save_weights(tmp_path / "model.weights.h5")
    other.load_weights(tmp_path / "model.weights.h5")
    assert_same(other.get_weights(), model.get_weights())


def test_states_and_channels_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match=r"forward_gru.*needs an initial_state"):
        pynet.layers.Bidirectional(pynet.layers.GRU(3))(np.ones((2, 5, 3)), np.ones((2, 3)))
    layer = pynet.layers.ConvLSTM1D(3, 2)
    layer.build((None, 5, 7, 1))
    with pytest.raises(ValueError, match="was built for 1 channels"):
        layer(np.ones((2, 5, 7, 2)))  # which a convolution would take for two groups


@pytest.mark.parametrize("name", ["SimpleRNNCell", "GRUCell", "LSTMCell"])
def test_a_cell_takes_one_step_on_its_own(name):
    x, *states = np.random.default_rng(0).normal(size=(2 + (name == "LSTMCell"), 5, 3))
    results = []
    for library in pynet, keras:
        cell = getattr(library.layers, name)(3)
        cell.build((None, 3))
        results.append(_tree.flatten(randomize(cell)(x, states)))
    assert_same(*results)


# With recurrent dropout, Keras drops other features for each gate, and pynet the same for all.
@pytest.mark.parametrize(("name", "rate"), [("SimpleRNN", 0.4), ("LSTM", 0.0)])
def test_dropout_has_the_mean_and_spread_of_keras(name, rate):
    x = np.random.default_rng(0).normal(size=(1, 3, 5)).astype("float32").repeat(4000, 0)
    results = []
    for library in pynet, keras:
        layer = getattr(library.layers, name)(3, dropout=0.3, recurrent_dropout=rate, seed=1)
        layer.build(x.shape)
        y = np.asarray(randomize(layer)(x, training=True))
        results.append([y.mean(0), y.std(0)])
    assert_allclose(*results, atol=0.05)  # three standard errors of a difference of means


LOSING = {
    "after a recurrent layer": lambda n, x: n.SimpleRNN(3, name="it")(
        n.Dense(3)(n.SimpleRNN(3, return_sequences=True)(x))
    ),
    "after an operation": lambda n, x: n.GlobalAveragePooling1D(name="it")(x + 1),
    "beside a state": lambda n, x: n.SimpleRNN(3, name="it")(x, initial_state=n.SimpleRNN(3)(x)),
    "in max pooling": lambda n, x: n.GlobalMaxPooling1D(name="it")(x),
}


@pytest.mark.parametrize("place", LOSING)
def test_a_file_warns_where_keras_loses_a_mask(place, tmp_path):
    x, path = keras.Input((4,)), tmp_path / "model.keras"
    embed = keras.layers.Embedding(2, 3, mask_zero=True)
    model = randomize(keras.Model(x, LOSING[place](keras.layers, embed(x))))
    embed.set_weights([np.array([[1, 1, 1], [-1, -1, -1]])])
    with pytest.warns(UserWarning, match=r"\['it'\], but Keras"):
        loaded = carry(model, pynet, path)
    with pytest.warns(UserWarning, match=r"\['it'\], but Keras"):
        loaded.save(path)
    ids = np.array([[1, 1, 1, 1], [1, 0, 0, 0]])
    assert np.isclose(loaded(ids), model(ids), atol=2e-5).all(1).tolist() == [True, False]
