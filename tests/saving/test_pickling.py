"""`pickle` and `copy.deepcopy` give independent objects that go on as the originals would."""

import copy
import multiprocessing
import pickle

import joblib
import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

import pynet
from pynet import graph, layers, ops
from tests.layers.cases import DETERMINISTIC, STOCHASTIC, apply, unwrap
from tests.saving import models
from tests.saving.models import X


def pickled(thing):
    return pickle.loads(pickle.dumps(thing))


@pytest.fixture(params=[pickled, copy.deepcopy])
def duplicate(request):
    return request.param


@pytest.mark.parametrize("recipe", models.RECIPES)
def test_a_copy_of_a_trained_model_predicts_and_trains_with_the_same_bits(recipe, duplicate):
    model, x, y = models.trained(recipe, 3)
    model(x)
    expected = model.predict(x)
    twin = duplicate(model)
    assert twin.history.history == model.history.history
    assert_equal(twin.predict(x), expected)
    models.assert_trains_alike(twin, model, x, y)


def test_a_model_is_copied_before_it_is_compiled_or_built(duplicate):
    twin = duplicate(pynet.Sequential(layers.Dense(units) for units in (4, 2)))
    twin.compile("sgd", "mse")
    losses = duplicate(twin).fit(X, models.VALUES, epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0]


def test_a_model_is_copied_by_a_callback_in_the_middle_of_training(duplicate):
    pynet.utils.set_random_seed(0)
    (model, x, y), twins = models.stack(), []
    keep = pynet.callbacks.LambdaCallback(on_epoch_end=lambda *_: twins.append(duplicate(model)))
    model.fit(x, y, epochs=3, verbose=0, callbacks=[keep])
    twins[0].fit(x, y, epochs=2, verbose=0)
    models.assert_same_weights(twins[0], model)


def test_every_layer_is_copied(duplicate):
    for case in DETERMINISTIC + STOCHASTIC:
        layer, x = case.make(pynet), unwrap(case.arrays())
        expected = apply(layer, x, training=False)
        assert_array_equal(apply(duplicate(layer), x, training=False), expected, err_msg=str(case))


def test_every_public_function_pickles_by_name():
    for module in (ops, pynet.activations, pynet.losses, pynet.metrics):
        for name in module.__all__:
            assert pickled(getattr(module, name)) is getattr(module, name)


def test_a_deep_model_does_not_overflow_the_stack(duplicate):
    x = first = pynet.Input((5,))
    for _ in range(400):
        x = x + layers.Dense(5)(x) * 0.01
    model = pynet.Model(first, x)
    twin = duplicate(model)
    models.assert_same_weights(twin, model)
    assert twin.layers[-1].input.shape == (None, 5)


def test_a_copy_keeps_its_connections_but_a_lone_layer_leaves_the_others_behind(duplicate):
    model = pynet.Sequential([pynet.Input((5,)), layers.Dense(500), layers.Dense(1), layers.ReLU()])
    twin = duplicate(model)
    assert pynet.Model(twin.input, twin.layers[0].output).predict(X).shape == (70, 500)
    assert len(pickle.dumps(model.layers[-1])) < 2000


def test_new_layers_avoid_the_names_of_unpickled_ones():
    pynet.backend.clear_session()
    data = pickle.dumps(pynet.Sequential([layers.Dense(2), layers.Dense(2)]))
    pynet.backend.clear_session()
    model = pickle.loads(data)
    model.add(layers.Dense(1))
    assert [layer.name for layer in model.layers] == ["dense", "dense_1", "dense_2"]


@pytest.mark.parametrize("value", [np.float32([1.5]), np.eye(2), np.int64(2**60 + 1), [True]])
def test_a_variable_is_copied_with_memory_of_its_own(value, duplicate):
    original = graph.Variable(value, trainable=False, name="v")
    twin = duplicate(original)
    assert (twin.name, twin.trainable) == ("v", False)
    original.assign(np.zeros_like(value))
    assert_array_equal(graph.function([], twin)(), np.asarray(value), strict=True)


def test_an_optimizer_copied_with_its_variables_keeps_its_slots_for_them(duplicate):
    pair = pynet.optimizers.Adam(0.1), graph.Variable([1.0, 2.0])
    pair[0].apply_gradients([([1.0, -1.0], pair[1])])
    twin = duplicate(pair)
    for optimizer, weight in (pair, twin):
        optimizer.apply_gradients([([-3.0, 0.5], weight)])
    assert_array_equal(twin[1].numpy(), pair[1].numpy())


def test_joblib_stores_models_and_trains_them_in_other_processes(tmp_path):
    class Local(layers.Layer):
        def call(self, inputs):
            return inputs * 3

    model = pynet.Sequential([Local(), layers.Lambda(lambda x: x - 1), layers.Dense(2)])
    model.compile("adam", "mse")
    model.fit(X, models.VALUES, verbose=0)
    job = joblib.delayed(model.fit)(X, models.VALUES, verbose=0)
    (history,) = joblib.Parallel(2, max_nbytes=1)([job])  # the weights arrive as memory maps
    model.fit(X, models.VALUES, verbose=0)
    models.assert_same_weights(history.model, model)

    model, x, y = models.trained(models.stack, 1)
    joblib.dump(model, tmp_path / "model")
    models.assert_trains_alike(joblib.load(tmp_path / "model", mmap_mode="r"), model, x, y)


def test_multiprocessing_sends_a_model_to_a_fresh_interpreter_and_back():
    model, x, y = models.trained(models.stack, 3)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        history = pool.apply(model.fit, (x, y), {"epochs": 2, "verbose": 0})
    models.assert_same_weights(history.model, models.trained(models.stack, 5)[0])
