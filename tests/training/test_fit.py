import _thread
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pynet
from pynet import layers, ops
from pynet.callbacks import LambdaCallback
from pynet.optimizers import SGD, Adam
from tests.training.common import (
    assert_same_bits,
    classification,
    classifier,
    counting,
    normal,
    passthrough,
    refused,
    regression,
    regressor,
    stack,
)

pytestmark = pytest.mark.usefixtures("device")

X, Y = regression(10)
BATCHES = [(X[i : i + 4], Y[i : i + 4]) for i in (0, 4, 8)]


class Numbered(pynet.utils.PyDataset):
    def __init__(self):
        super().__init__(workers=2)
        self.events = []

    def __len__(self):
        return len(BATCHES)

    def __getitem__(self, index):
        self.events.append(index)
        return BATCHES[index]

    def on_epoch_end(self):
        self.events.append("end")


@pytest.mark.parametrize("weights", [None, np.arange(10.0)])
def test_fit_is_gradient_descent(weights):
    model = stack(layers.Dense(1, use_bias=False), optimizer=SGD(0.02))
    (kernel,), losses = model.get_weights(), []
    scale = np.ones((10, 1)) if weights is None else weights[:, None]
    for rows in [slice(0, 4), slice(4, 8), slice(8, 10)] * 2:
        error = X[rows] @ kernel - Y[rows]
        losses.append(np.sum(scale[rows] * error**2) / 10)
        kernel = kernel - 0.02 * 2 * X[rows].T @ (scale[rows] * error) / len(error)
    history = model.fit(X, Y, 4, epochs=2, shuffle=False, sample_weight=weights, verbose=0)
    np.testing.assert_allclose(model.get_weights()[0], kernel, rtol=1e-5)
    assert history.history["loss"] == pytest.approx([sum(losses[:3]), sum(losses[3:])], rel=1e-5)


WAYS_TO_FEED = {
    "list": lambda: {"x": BATCHES},
    "lists in an iterable": lambda: {"x": dict(enumerate(map(list, BATCHES))).values()},
    "with an empty batch": lambda: {"x": [*BATCHES, (X[:0], Y[:0])]},
    "endless": lambda: {"x": itertools.cycle(BATCHES), "steps_per_epoch": 3},
    "short epochs": lambda: {"x": BATCHES, "steps_per_epoch": 2, "epochs": 3},
    "generator": lambda: {"x": (batch for batch in BATCHES * 2), "epochs": 1},
    "by number": lambda: {"x": Numbered()},
    "arrays in short epochs": lambda: {"x": X, "y": Y, "steps_per_epoch": 1, "epochs": 6},
    "initial epoch": lambda: {"x": X, "y": Y, "initial_epoch": 3, "epochs": 5},
}


@pytest.mark.parametrize("arguments", WAYS_TO_FEED.values(), ids=WAYS_TO_FEED)
def test_every_source_makes_the_same_updates(arguments):
    expected, model = regressor(optimizer="adam"), regressor(optimizer="adam")
    for x, y in BATCHES * 2:
        expected.train_on_batch(x, y)
    with counting("__init__") as compiled:
        model.fit(**{"batch_size": 4, "epochs": 2, "shuffle": False, "verbose": 0} | arguments())
    assert len(compiled) == 1
    assert int(model.optimizer.iterations) == 6
    for found, wanted in zip(model.get_weights(), expected.get_weights(), strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-6)


@pytest.mark.parametrize("steps", [None, 3])
def test_a_numbered_data_set_is_shuffled_and_told_of_each_epoch(steps):
    data = Numbered()
    regressor().fit(data, epochs=6, steps_per_epoch=steps, verbose=0)
    epochs = [data.events[i : i + 4] for i in range(0, 24, 4)]
    assert all(sorted(epoch[:3]) == [0, 1, 2] and epoch[3] == "end" for epoch in epochs)
    assert len(set(map(tuple, epochs))) > 1


def test_shuffling_takes_each_row_once_in_a_new_order():
    model, losses = passthrough(loss="mae"), []
    record = LambdaCallback(on_batch_end=lambda n, logs: losses.append(logs["loss"] * (n + 1)))
    model.fit(np.arange(9), np.zeros(9), batch_size=1, epochs=2, callbacks=[record], verbose=0)
    first, second = np.diff(np.reshape(losses, (2, 9)), prepend=0).round().tolist()
    assert sorted(first) == sorted(second) == list(range(9))
    assert first != second


def test_a_short_last_batch_counts_for_its_rows_only():
    model, x, y = passthrough(), [1, 1, 4], [0, 0, 0]
    assert model.evaluate(x, y, batch_size=2, verbose=0) == 6
    assert model.fit(x, y, batch_size=2, verbose=0).history["loss"] == [6]


def test_evaluation_sees_no_row_twice():
    model = regressor()
    whole = model.test_on_batch(X, Y)
    assert model.evaluate(X, Y, 4, steps=4, verbose=0) == pytest.approx(whole)
    assert model.evaluate(BATCHES, steps=4, verbose=0) == pytest.approx(whole)
    assert model.evaluate(X, Y, 4, steps=1, verbose=0) == model.test_on_batch(*BATCHES[0])


@pytest.mark.parametrize(
    ("arguments", "rows"),
    [
        ({"validation_split": 0.3}, slice(7, 10)),
        ({"validation_data": (X, Y)}, slice(10)),
        ({"validation_data": [X.tolist(), Y.tolist()]}, slice(10)),
        ({"validation_data": (X, Y, np.ones(10))}, slice(10)),
        ({"validation_data": BATCHES}, slice(10)),
        ({"validation_data": BATCHES, "validation_steps": 2}, slice(8)),
        ({"validation_data": (X, Y), "validation_steps": 2, "validation_batch_size": 3}, slice(6)),
    ],
)
def test_validation_evaluates_the_right_rows(arguments, rows):
    model = regressor(metrics=["mae"])
    history = model.fit(X, Y, epochs=2, verbose=0, **arguments).history
    assert list(history) == ["loss", "mae", "val_loss", "val_mae"]
    found = history["val_loss"][-1], history["val_mae"][-1]
    assert found == pytest.approx(model.test_on_batch(X[rows], Y[rows]), rel=1e-5)


@pytest.mark.parametrize(("frequency", "count"), [(2, 2), ([1, 2, 5], 3)])
def test_validation_freq(frequency, count):
    history = regressor().fit(X, Y, None, 5, 0, validation_split=0.2, validation_freq=frequency)
    assert (history.epoch, len(history.history["val_loss"])) == ([0, 1, 2, 3, 4], count)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch_size": 0}, "batch_size must be an integer"),
        ({"epochs": 1.5}, "epochs must be an integer"),
        ({"verbose": 3}, "verbose"),
        ({"validation_split": 1}, "validation_split"),
        ({"validation_split": 0.95}, "leaves one side empty"),
        ({"validation_data": (X, Y[:3])}, "validation_data: y has 3"),
        ({"validation_data": (X, Y * np.nan), "validation_freq": 2}, "y holds NaN"),
        ({"x": X[:0], "y": Y[:0]}, "no rows"),
        ({"x": X[:, :2]}, r"x has shape \(10, 2\), but input .* expects \(None, 3\)"),
        ({"x": None}, "x is missing"),
        ({"y": None}, "y is missing"),
        ({"y": X}, r"'last'.*\(None, 3\).*\(None, 1\)"),
        ({"sample_weight": np.ones(9)}, "sample_weight has 9"),
        ({"sample_weight": [1] * 9 + [np.inf]}, "sample_weight holds inf at row 9"),
        ({"x": iter(BATCHES)}, "must hold the targets"),
        ({"x": iter(BATCHES), "y": None}, "used up after one epoch"),
        ({"x": BATCHES, "y": None, "validation_split": 0.2}, "needs arrays"),
        ({"x": BATCHES, "y": None, "batch_size": 2}, "batch of 4 rows"),
        ({"x": iter(()), "y": None, "steps_per_epoch": 2}, "ran out"),
    ],
)
def test_bad_arguments_are_refused_before_any_update(arguments, message):
    model = regressor()
    with refused(model, message):
        model.fit(**{"x": X, "y": Y, "epochs": 2, "verbose": 0} | arguments)


def test_later_batches_of_the_same_shape_are_checked_too():
    model, (x, y) = classifier(), classification(4)
    for _ in range(3):
        model.train_on_batch(x, y)
    for batch, message in [
        ((x, y + 3), "label . at row 0"),
        ((x * np.nan, y), "x holds NaN"),
        ((x, y[:3]), "y has 3"),
        ((x[:0], y[:0]), "no rows"),
        ((x, None, y), "y is missing"),
    ]:
        with refused(model, message):
            model.train_on_batch(*batch)


@pytest.mark.parametrize("bad", [(X * np.nan, Y), (X, Y[:3])])
def test_a_bad_batch_is_identified(bad):
    with pytest.raises(ValueError, match="concerns batch 3"):
        regressor().fit([*BATCHES, bad], verbose=0)


def test_a_list_around_the_only_target_is_dropped():
    model, (x, y) = classifier(), classification(3)  # as many rows as classes
    assert model.test_on_batch([x], [y]) == model.test_on_batch(x, y)


def test_an_uncompiled_model_says_so():
    with pytest.raises(RuntimeError, match="compiled first"):
        pynet.Sequential([layers.Dense(1)]).fit(X, Y)


def test_one_optimizer_gives_each_model_fresh_state():
    alone, shared = regressor(optimizer=Adam(0.1)), Adam(0.1)
    first = regressor(optimizer=shared)
    first.fit(X, Y, verbose=0)
    second = regressor(optimizer=shared)
    second.fit(X, Y, epochs=2, verbose=0)
    first.fit(X, Y, verbose=0)
    alone.fit(X, Y, epochs=2, verbose=0)
    assert_same_bits(first.get_weights(), alone.get_weights())
    assert_same_bits(second.get_weights(), alone.get_weights())


@pytest.mark.parametrize("event", ["on_epoch_begin", "on_train_batch_begin", None])
def test_a_layer_frozen_after_compile_keeps_its_bits(event):
    model, kept = regressor(optimizer=SGD(momentum=0.9, weight_decay=0.1)), []

    def freeze(number, logs=None):
        if number == 1 and not kept:
            model.layers[0].trainable = False
            kept.extend(model.get_weights())

    model.fit(X, Y, verbose=0)
    callbacks = [LambdaCallback(**{event: freeze})] if event else freeze(1)
    model.fit(X, Y, 4, epochs=3, callbacks=callbacks, verbose=0)
    assert_same_bits(model.get_weights()[:2], kept[:2])
    assert not np.array_equal(model.get_weights()[2], kept[2])


def test_batch_normalization_copes_with_a_last_batch_of_one_and_a_large_mean():
    model = stack(normalization := layers.BatchNormalization(), layers.Dense(1))
    model.fit(normal(33, 3) + 100, normal(33), epochs=5, verbose=0)
    np.testing.assert_allclose(normalization.moving_mean.numpy(), 100, atol=0.5)
    assert normalization.moving_variance.numpy().min() > 0.4


def test_the_metrics_of_an_epoch_survive_a_new_trace_and_an_inner_evaluation():
    def meddle(batch, logs):
        model.layers[0].activation = lambda x: ops.add(x, 0)
        model.evaluate([100], [0], verbose=0)

    model, hook = passthrough(metrics=["mae"]), LambdaCallback(on_batch_end=meddle)
    history = model.fit([1, 1, 4], [0, 0, 0], 1, callbacks=[hook], verbose=0).history
    assert history == {"loss": [6], "mae": [2]}


@pytest.mark.parametrize("inner", [lambda m: m.fit(X, Y), lambda m: m.compile("sgd", "mse")])
def test_training_cannot_be_restarted_from_within(inner):
    model = regressor()
    with pytest.raises(RuntimeError, match="train"):
        model.fit(X, Y, callbacks=[LambdaCallback(on_train_begin=lambda logs: inner(model))])
    assert model.fit(X, Y, verbose=0).epoch == [0]


def test_ctrl_c_ends_a_long_epoch_and_leaves_a_usable_model():
    model, rows = regressor(), 2**31
    x, y = np.broadcast_to(X[0], (rows, 3)), np.broadcast_to(Y[0], (rows, 1))
    interrupt = threading.Timer(0.05, _thread.interrupt_main)
    start = LambdaCallback(on_train_begin=lambda logs: interrupt.start())
    with pytest.raises(KeyboardInterrupt):
        model.fit(x, y, batch_size=1, shuffle=False, callbacks=[start], verbose=0)
    assert int(model.optimizer.iterations) < rows
    assert model.fit(X, Y, verbose=0).epoch == [0]


def test_threads_evaluate_one_model_at_once():
    model, values = passthrough(metrics=["mae"]), range(200)
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda n: model.evaluate([n] * 99, [0] * 99, 1, verbose=0), values)
    assert list(found) == [[n * n, n] for n in values]


def test_freezing_and_thawing_in_turn_compiles_each_step_once():
    critic = regressor()
    both = stack(layers.Dense(3), critic)

    def one_round():
        critic.trainable = True
        critic.train_on_batch(X, Y)
        critic.trainable, before = False, critic.get_weights()
        both.train_on_batch(X, Y)
        assert_same_bits(critic.get_weights(), before)

    with counting("__init__") as compiled:
        for _ in range(4):
            one_round()
    assert len(compiled) == 2
