"""The same scripts under Keras and pynet."""

import inspect

import keras
import numpy as np
import pytest

import pynet
from tests.training.common import normal

A, B = normal(22, 3), normal(22, 3, seed=1)
LABELS, VALUES = A.argmax(1), normal(22, 2, seed=2)
WEIGHTS = np.linspace(0.1, 2, 22, dtype="float32")


def towers(lib, as_dicts=False):
    dense = lib.layers.Dense
    a, b = lib.Input((3,), name="a"), lib.Input((3,), name="b")
    shared = dense(4, activation="tanh", name="shared", kernel_regularizer="l2")
    deep = dense(4, name="deep", activity_regularizer=lib.regularizers.L1(0.01))(shared(b))
    joined = lib.layers.Concatenate(name="join")([shared(a), deep])
    kind = dense(3, activation="softmax", name="kind")(joined)
    amount = dense(2, name="amount")(deep)
    if as_dicts:
        return lib.Model({"b": b, "a": a}, {"kind": kind, "amount": amount})
    return lib.Model([a, b], [kind, amount])


def random_graph(lib, seed):
    """Branches, merges, shared layers, a nested model, plain operations and several outputs."""
    rng = np.random.default_rng(seed)
    inputs = [lib.Input((3,), name=f"in{n}") for n in range(2)]
    inner = [lib.layers.BatchNormalization(name="norm"), lib.layers.Dense(3, name="inner")]
    reusable = [lib.Sequential(inner, name="nested")]
    tensors = [*inputs, lib.layers.Add(name="both")(inputs)]
    for n in range(10):
        x, y = (tensors[i] for i in rng.integers(len(tensors), size=2))
        choice = rng.integers(5)
        if choice == 0:
            tensors.append(lib.layers.Add(name=f"add{n}")([x, y]))
        elif choice == 1:
            tensors.append(reusable[rng.integers(len(reusable))](x))
        else:
            reusable.append(lib.layers.Dense(3, name=f"dense{n}"))
            tensors.append(reusable[-1](x * y if choice == 2 else x))
    return lib.Model(inputs, [lib.layers.Add(name="end")([tensors[-1], tensors[2]]), tensors[-2]])


def twins(build, *args):
    keras.utils.set_random_seed(0)
    theirs, ours = build(keras, *args), build(pynet, *args)
    ours.set_weights(theirs.get_weights())
    return theirs, ours


def assert_same_training(theirs, ours):
    assert ours.history.history.keys() == theirs.history.history.keys()
    for name, values in theirs.history.history.items():
        assert ours.history.history[name] == pytest.approx(values, rel=1e-4), name
    for found, expected in zip(ours.get_weights(), theirs.get_weights(), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(25))
def test_layers_and_weights_come_in_the_same_order(seed):
    theirs, ours = twins(random_graph, seed)
    assert [layer.name for layer in ours.layers] == [layer.name for layer in theirs.layers]
    for found, expected in zip(ours([A, B]), theirs([A, B]), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("as_dicts", [False, True])
def test_several_outputs_with_weights_and_regularizers(as_dicts):
    def arranged(kind, amount):
        return {"kind": kind, "amount": amount} if as_dicts else [kind, amount]

    x, y = {"a": A, "b": B} if as_dicts else [A, B], arranged(LABELS, VALUES)
    results = []
    for model in (models := twins(towers, as_dicts)):
        model.compile(
            "sgd",
            arranged("sparse_categorical_crossentropy", "mse"),
            loss_weights=arranged(1.0, 0.3),
            metrics=arranged(["accuracy"], ["mae", "mse"]),
            weighted_metrics=arranged(["accuracy"], []),
        )
        weights = arranged(WEIGHTS, WEIGHTS[::-1])
        common = {"batch_size": 11, "sample_weight": weights, "verbose": 0}
        model.fit(x, y, epochs=2, shuffle=False, validation_data=(x, y), **common)
        results.append(model.evaluate(x, y, **common))
    assert [layer.name for layer in models[1].layers] == [layer.name for layer in models[0].layers]
    assert_same_training(*models)
    assert results[1] == pytest.approx(results[0], rel=1e-4)


def stack(lib):
    hidden = lib.layers.Dense(4, activation="tanh", bias_regularizer="l2", kernel_regularizer="l1")
    model = lib.Sequential([lib.Input((3,)), hidden, lib.layers.Dense(3, activation="softmax")])
    model.compile(lib.optimizers.SGD(0.1), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return model


@pytest.mark.parametrize(
    "arguments",
    [
        {"class_weight": {0: 3.0, 2: 0.5}, "validation_split": 0.25},
        {"sample_weight": WEIGHTS, "validation_split": 0.25, "initial_epoch": 1},
        {"validation_data": (B, LABELS, WEIGHTS), "validation_freq": 2},
    ],
)
def test_arguments_of_fit(arguments):
    for model in (models := twins(stack)):
        model.fit(A, LABELS, batch_size=8, epochs=3, shuffle=False, verbose=0, **arguments)
    assert_same_training(*models)


def test_single_batches():
    theirs, ours = twins(stack)
    expected = theirs.train_on_batch(A, LABELS, class_weight={1: 2.0})
    assert ours.train_on_batch(A, LABELS, class_weight={1: 2.0}) == pytest.approx(expected, 1e-5)
    expected = theirs.evaluate(B, LABELS, verbose=0)
    assert ours.test_on_batch(B, LABELS) == pytest.approx(expected, 1e-5)


@pytest.fixture(scope="module")
def stacks():
    return twins(stack)


@pytest.mark.parametrize("seed", range(12))
def test_callbacks_make_the_same_decisions(stacks, seed):
    rng = np.random.default_rng(seed)
    figures = rng.normal(size=14) - 0.3 * np.arange(14)
    stopping = {
        "patience": seed % 5,
        "min_delta": 0.3 * (seed % 2),
        "baseline": [None, -1.0][seed % 3 == 0],
        "start_from_epoch": seed % 4,
        "restore_best_weights": True,
    }
    plateau = {"factor": 0.5, "patience": seed % 3, "cooldown": seed % 4, "min_lr": 0.02}

    def report(epoch, logs):
        logs["val_loss"] = figures[epoch]

    for lib, model in zip([keras, pynet], stacks, strict=True):
        model.optimizer.learning_rate = 0.1
        hooks = [
            lib.callbacks.LambdaCallback(on_epoch_end=report),
            lib.callbacks.LearningRateScheduler(lambda epoch, rate: rate * 0.95),
            lib.callbacks.ReduceLROnPlateau(**plateau),
            lib.callbacks.EarlyStopping(**stopping),
        ]
        model.fit(A, LABELS, epochs=14, shuffle=False, callbacks=hooks, verbose=0)
    assert_same_training(*stacks)


def test_compile_takes_the_arguments_of_keras_in_its_order():
    ours, theirs = (inspect.signature(lib.Model.compile).parameters for lib in (pynet, keras))
    assert list(ours)[: len(theirs)] == list(theirs)
    assert [ours[name].default for name in theirs] == [p.default for p in theirs.values()]
