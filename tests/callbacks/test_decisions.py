import numpy as np
import pytest

import pynet
from pynet.callbacks import EarlyStopping, LambdaCallback, LearningRateScheduler, ReduceLROnPlateau
from pynet.optimizers import SGD, schedules
from tests.training.common import assert_same_bits, counting, refused, regression, regressor

X, Y = regression(10)


def run(callback, figures, model=None, also=None):
    """Train with a scripted value of the monitored figure for each epoch."""

    def report(epoch, logs):
        logs[callback.monitor] = figures[epoch]
        if also is not None:
            also.append(model.get_weights())

    hooks = [LambdaCallback(on_epoch_end=report), callback]
    return (model or regressor()).fit(X, Y, epochs=len(figures), callbacks=hooks, verbose=0)


@pytest.mark.parametrize(
    ("settings", "figures", "epochs"),
    [
        ({}, [3, 2, 2, 1], 3),
        ({"patience": 2}, [3, 4, 2, 4, 4, 1], 5),
        ({"min_delta": 0.5}, [3, 2, 1.6, 0], 3),
        ({"start_from_epoch": 2}, [1, 2, 3, 4, 5], 4),
        ({"baseline": 1, "patience": 3}, [5, 4, 6, 0], 3),
        ({"monitor": "val_accuracy"}, [1, 2, 3, 2, 5], 4),
        ({"monitor": "score", "mode": "max"}, [1, 2, 1, 5], 3),
        ({"patience": 2}, [np.nan, 1, np.nan, np.nan, 0], 4),
    ],
)
def test_early_stopping(settings, figures, epochs):
    callback = EarlyStopping(**settings)
    for _ in range(2):
        assert len(run(callback, figures).epoch) == epochs


@pytest.mark.parametrize("patience", [1, 9])
def test_the_best_weights_come_back(patience):
    model, weights = regressor(), []
    run(EarlyStopping(patience=patience, restore_best_weights=True), [3, 1, 2, 2], model, weights)
    assert_same_bits(model.get_weights(), weights[1])


def test_a_metric_with_a_name_of_its_own_keeps_its_direction():
    model = regressor(metrics=[pynet.metrics.R2Score(name="fit")])
    assert len(run(EarlyStopping("fit"), [1, 2, 3, 1, 9], model).epoch) == 4


def test_epochs_without_validation_are_passed_over():
    model, stop = regressor(optimizer=SGD(0.0)), EarlyStopping()
    history = model.fit(X, Y, None, 20, 0, [stop], validation_split=0.2, validation_freq=3)
    assert len(history.epoch) == 6


def test_a_figure_that_cannot_be_followed_is_an_error():
    with pytest.raises(ValueError, match=r"'val_loss' is not among \['loss'\].*validation data"):
        regressor().fit(X, Y, callbacks=[EarlyStopping()])
    with pytest.raises(ValueError, match="should rise or fall"):
        run(EarlyStopping("score"), [1])


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        ({"patience": 2}, [8, 8, 8, 4, 4, 2]),
        ({"patience": 1, "cooldown": 2}, [8, 8, 4, 4, 2, 2]),
        ({"patience": 1, "min_lr": 0.03}, [8, 8, 4, 3, 3, 3]),
    ],
)
def test_the_rate_falls_on_a_plateau(settings, rates):
    callback = ReduceLROnPlateau(factor=0.5, **settings)
    history = run(callback, [1] * 6, regressor(optimizer=SGD(0.08))).history
    assert history["learning_rate"] == pytest.approx(np.array(rates) / 100)


@pytest.mark.parametrize("schedule", [lambda n: 0.1 * (n == 0), lambda n, rate: rate * (n == 0)])
def test_a_scheduler_sets_the_rate_without_compiling(schedule):
    model, once = regressor(optimizer=SGD(0.1)), regressor(optimizer=SGD(0.1))
    once.fit(X, Y, verbose=0)
    with counting("__init__") as compiled:
        history = model.fit(X, Y, None, 3, 0, [LearningRateScheduler(schedule)]).history
    assert (history["learning_rate"], len(compiled)) == ([0.1, 0, 0], 1)
    assert_same_bits(model.get_weights(), once.get_weights())


@pytest.mark.parametrize("callback", [ReduceLROnPlateau("loss"), LearningRateScheduler(abs)])
def test_a_rate_that_follows_a_schedule_cannot_be_set(callback):
    model = regressor(optimizer=SGD(schedules.ExponentialDecay(0.1, 10, 0.5)))
    with refused(model, "follows a schedule", TypeError):
        model.fit(X, Y, callbacks=[callback])


def test_a_monitor_that_no_callback_ever_logs_is_an_error_at_the_end():
    model = pynet.Sequential([pynet.layers.Dense(1)])
    model.compile("sgd", "mse")
    own = pynet.callbacks.LambdaCallback(on_epoch_end=lambda _, logs: logs.update(score=1))
    stopper = pynet.callbacks.EarlyStopping("scor", mode="max")
    with pytest.raises(ValueError, match="'scor' is not among"):
        model.fit([[1.0]], [1.0], epochs=3, verbose=0, callbacks=[own, stopper])
