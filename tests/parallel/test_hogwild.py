"""Lock-free training."""

import _thread
import threading

import numpy as np
import pytest

import pynet
from pynet import callbacks, layers, optimizers
from pynet.parallel import Hogwild
from pynet.training.step import Step

USERS = ITEMS = 2000


@pytest.fixture(scope="module")
def ratings():
    rng = np.random.default_rng(0)
    left, right = rng.normal(size=(2, USERS, 2))
    users, items = rng.integers(USERS, size=(2, 120_001))
    return [users, items], (left[users] * right[items]).sum(1) + rng.normal(0, 0.3, len(users))


def factorization(rate=0.5):
    pynet.utils.set_random_seed(0)
    inputs = [pynet.Input(()), pynet.Input(())]
    factors = [
        layers.Embedding(USERS, 4, pynet.initializers.RandomNormal(0, 0.3))(x) for x in inputs
    ]
    model = pynet.Model(inputs, layers.Dot(1)(factors))
    model.compile(optimizers.SGD(rate), "mse", metrics=["mae"])
    return model


def final_loss(ratings, strategy):
    model = factorization()
    model.fit(*ratings, epochs=12, verbose=0, strategy=strategy)
    return model.evaluate(*ratings, verbose=0)[0]


@pytest.mark.parametrize("strategy", [Hogwild(2), Hogwild(8), Hogwild(16), Hogwild(3, lock=True)])
def test_the_loss_ends_within_two_percent_of_one_workers(strategy, ratings):
    serial = final_loss(ratings, None)
    assert serial < 0.11  # the noise alone gives 0.09
    assert final_loss(ratings, strategy) == pytest.approx(serial, rel=0.02)


def noisy_network(optimizer):
    pynet.utils.set_random_seed(0)
    stack = [layers.Dense(16), layers.BatchNormalization(), layers.Dropout(0.5), layers.Dense(1)]
    model = pynet.Sequential([pynet.Input((5,)), *stack])
    model.compile(optimizer, "mse", metrics=["mae"])
    return model


def test_one_worker_gives_the_bits_of_a_plain_fit(rng):
    x, y = rng.random((1003, 5)), rng.random(1003)
    models = noisy_network("adam"), noisy_network("adam")
    models[0].fit(x, y, epochs=2, verbose=0)
    models[1].fit(x, y, epochs=2, verbose=0, strategy=Hogwild(1))
    for a, b in zip(models[0].get_weights(), models[1].get_weights(), strict=True):
        np.testing.assert_array_equal(a, b)


def test_only_weights_race_so_counts_noise_and_metrics_are_those_of_a_serial_run(rng):
    x, y = rng.random((20_003, 5)), rng.random(20_003)
    still = optimizers.SGD(0.0), optimizers.SGD(0.0)
    serial = noisy_network(still[0]).fit(x, y, epochs=2, verbose=0).history
    parallel = noisy_network(still[1]).fit(x, y, epochs=2, verbose=0, strategy=Hogwild(4)).history
    assert int(still[1].iterations) == int(still[0].iterations) == 2 * 626
    for name, values in serial.items():
        assert parallel[name] == pytest.approx(values, rel=1e-12)


def test_validation_and_callbacks_work_as_usual(ratings):
    batches = []
    stop = callbacks.EarlyStopping("val_mae", min_delta=10)
    count = callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: batches.append(batch))
    history = factorization().fit(
        *ratings, 4096, 9, 0, [stop, count], validation_split=0.5, strategy=Hogwild(2)
    )
    assert history.epoch == [0, 1]
    assert batches == [*range(15)] * 2


def hogwild_threads():
    return [thread for thread in threading.enumerate() if "hogwild" in thread.name]


def test_an_error_in_one_worker_stops_all_and_is_raised(ratings):
    (users, items), y = ratings
    users = users.copy()
    users[70_000] = USERS
    model = factorization()
    before = model.get_weights()
    with pytest.raises(ValueError, match=r"index 2000 .* \(row 70000\)"):
        model.fit([users, items], y, verbose=0, strategy=Hogwild(4))
    assert not hogwild_threads()
    np.testing.assert_array_equal(model.get_weights()[0], before[0])


def test_divergence_leaves_finite_weights(ratings):
    model = factorization(1e4)
    with pytest.raises(FloatingPointError, match="diverged"):
        model.fit(*ratings, verbose=0, strategy=Hogwild(4))
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


def test_an_interrupt_stops_the_workers_and_leaves_a_usable_model(ratings):
    model, timer = factorization(), threading.Timer(0.05, _thread.interrupt_main)
    start = callbacks.LambdaCallback(on_train_begin=lambda logs: timer.start())
    with pytest.raises(KeyboardInterrupt):
        model.fit(*ratings, epochs=10**6, verbose=0, callbacks=[start], strategy=Hogwild(3))
    assert not hogwild_threads()
    assert np.isfinite(model.fit(*ratings, verbose=0).history["loss"][0])


def test_wrong_arguments_are_errors(ratings):
    with pytest.raises(ValueError, match="workers"):
        Hogwild(0)
    with pytest.raises(TypeError, match="strategy"):
        factorization().fit(*ratings, strategy="hogwild")
    with pytest.raises(ValueError, match="yields batches"):
        factorization().fit(iter([ratings]), strategy=Hogwild(2))


@pytest.mark.parametrize("optimizer", ["adam", "adamax", "nadam", "rmsprop"])
def test_races_do_not_blow_up_steps_that_divide_by_a_running_average(optimizer, rng):
    ids = rng.integers(4000, size=(30_000, 1))
    y = rng.normal(size=4000)[ids]

    def largest_weight(strategy):
        pynet.utils.set_random_seed(0)
        model = pynet.Sequential([layers.Embedding(4000, 8), layers.Flatten(), layers.Dense(1)])
        model.compile(optimizer, "mse")
        model.fit(ids, y, epochs=2, verbose=0, strategy=strategy)
        return np.abs(model.get_weights()[0]).max()

    assert largest_weight(Hogwild(2)) < 1.5 * largest_weight(None)


class Tracking(optimizers.Optimizer):
    """Has a running average, a sum, and a slow copy of the weight."""

    def update(self, weight, gradient, rate):
        mean, slow = self.slot(weight, "mean"), self.slot(weight, "slow")
        total = self.slot(weight, "total", shared=True)
        slots = {mean: 0.9 * mean + gradient, total: total + gradient, slow: (slow + weight) / 2}
        return slots | {weight: weight - rate * gradient}


@pytest.mark.parametrize(
    ("optimizer", "private"),
    [
        (Tracking, {"mean", "slow"}),
        (optimizers.Adam, {"mean", "square"}),
        (optimizers.Adagrad, set()),
    ],
)
def test_workers_share_only_the_slots_that_say_so(optimizer, private, rng, monkeypatch):
    copied, for_worker = set(), Step.for_worker

    def record(step, variables=()):
        copied.update(x.name.rpartition("/")[2] for x in variables)
        return for_worker(step, variables)

    monkeypatch.setattr(Step, "for_worker", record)
    x, y = rng.random((200, 5)), rng.random(200)
    noisy_network(optimizer()).fit(x, y, verbose=0, strategy=Hogwild(2))
    assert copied == private


def test_a_callback_s_change_to_the_slots_reaches_every_worker(rng):
    model = pynet.Sequential([layers.Dense(1)])
    model.compile(optimizers.SGD(1e-6, 0.9999), "mse")
    seen = []

    def halt(epoch, logs):
        seen.append(model.get_weights()[0])
        for variable in model.optimizer.variables[1:]:  # the rate and the velocities
            variable.assign(np.zeros(variable.shape))

    x, y = rng.random((50_000, 5)), rng.random(50_000)
    stop = callbacks.LambdaCallback(on_epoch_end=halt)
    model.fit(x, y, 4, epochs=2, verbose=0, callbacks=[stop], strategy=Hogwild(2))
    np.testing.assert_array_equal(*seen)
