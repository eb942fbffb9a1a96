"""Ctrl-C ends every long call, and a process can exit in the middle of one."""

import atexit
import os
import signal
import threading
import time
from functools import partial, reduce

import numpy as np
import pytest

import pynet
from pynet import _core, graph, ops
from tests.robustness.common import X, Y, classifier, run_apart, train

FOR_EVER = 10**9
ENDLESS_X, ENDLESS_Y = np.broadcast_to(X[0], (FOR_EVER, 128)), np.broadcast_to(Y[0], FOR_EVER)


def fit_with(model, **options):
    return model.fit(ENDLESS_X, ENDLESS_Y, shuffle=False, verbose=0, **options)


def fit_an_estimator(name, model):
    estimator = getattr(pynet.estimators, name)(max_iter=FOR_EVER, n_iter_no_change=FOR_EVER)
    return partial(estimator.fit, X, Y)


def predict_much(model):
    heavy = pynet.Sequential([pynet.Input((128,)), *map(pynet.layers.Dense, [2048, 2048, 1])])
    return partial(heavy.predict, ENDLESS_X[: 10**8], verbose=0)


def minimize_without_end(model):
    step = pynet.optimizers.SGD(1e-9)
    return partial(pynet.optimize.minimize, ops.sin, 1.0, step, max_iter=FOR_EVER, tol=0)


# Each takes a classifier, and returns a call that would last for many minutes.
LONG_CALLS = {
    "one epoch": lambda model: partial(fit_with, model),
    "many epochs": lambda model: partial(train, model, FOR_EVER),
    "evaluate": lambda model: partial(model.evaluate, ENDLESS_X, ENDLESS_Y, verbose=0),
    "predict": predict_much,
    "Hogwild": lambda model: partial(fit_with, model, strategy=pynet.parallel.Hogwild(2)),
    "NeuralNetwork": lambda model: partial(pynet.NeuralNetwork([128, 128]).fit, X, X, FOR_EVER),
    "minimize": minimize_without_end,
    "MLPClassifier": partial(fit_an_estimator, "MLPClassifier"),
    "SGDClassifier": partial(fit_an_estimator, "SGDClassifier"),
}


def press_ctrl_c_after(seconds):
    """Have the system interrupt this process, which needs no turn at Python's lock."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, seconds)


def interrupt_each_call():
    model = classifier()
    for name, prepare in LONG_CALLS.items():
        call = prepare(model)
        press_ctrl_c_after(0.3)
        started = time.perf_counter()
        with pytest.raises(KeyboardInterrupt):
            call()
        print(f"{name}: ended {time.perf_counter() - started - 0.3:.3f} s after Ctrl-C")
        assert np.isfinite(np.frombuffer(train(model), "float32")).all()


def test_ctrl_c_ends_each_long_call_and_leaves_a_usable_model():
    assert run_apart(interrupt_each_call).count("after Ctrl-C") == len(LONG_CALLS)


def send_sigint_after(seconds):
    threading.Timer(seconds, os.kill, [os.getpid(), signal.SIGINT]).start()


def long_step(size, products):
    """Return a function that takes one long step and counts it, and the count."""
    x, count = graph.placeholder((size, size)), graph.Variable(0.0)
    total = ops.sum(reduce(ops.matmul, [x] * (products + 1)))
    step = graph.function([x], total, {count: count + total + 1})
    return partial(step, np.broadcast_to(np.float32(0), x.shape)), count


def interrupt_single_steps():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    step, count = long_step(2000, 3000)
    x = np.ones((6000, 2048), "float32")
    model = pynet.Sequential([pynet.Input((2048,)), *[pynet.layers.Dense(2048)] * 300])
    model.compile("sgd", "mse")
    before, image = model.get_weights(), np.ones((3000, 3000), "float64")
    for call in [
        step,
        partial(ops.conv, image[None, ..., None], image[:700, :700, None, None]),  # one kernel call
        partial(model.train_on_batch, x[:1000], x[:1000]),
    ]:
        send_sigint_after(1)
        started = time.perf_counter()
        with pytest.raises(KeyboardInterrupt):
            call()
        print(f"ended {time.perf_counter() - started - 1:.3f} s after Ctrl-C")
    assert float(count) == 0
    np.testing.assert_equal(model.get_weights(), before)


def test_ctrl_c_gives_up_one_long_step_and_changes_nothing():
    run_apart(interrupt_single_steps)


def interrupt_updates(rows, width):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    x, kernel = (
        graph.placeholder((None, width)),
        graph.Variable(np.zeros((width, width), "float32")),
    )
    step = graph.function([x], (), {kernel: kernel + x.T @ x})
    data, times = np.ones((rows, width), "float32"), []
    for _ in range(2):
        started = time.perf_counter()
        step(data)
        times.append(time.perf_counter() - started)
    for fraction in 0.3, 0.6:
        send_sigint_after(fraction * min(times))
        with pytest.raises(KeyboardInterrupt):
            step(data)
            time.sleep(60)
        assert np.ptp(kernel.numpy()) == 0


@pytest.mark.parametrize(
    ("rows", "width"), [(2000, 3000), (20_000, 2000)], ids=["finished", "undone"]
)
def test_ctrl_c_leaves_all_of_an_update_or_none(rows, width):
    run_apart(interrupt_updates, rows, width)


def test_ctrl_c_does_not_leave_some_weights_set(monkeypatch):
    model, assign, calls = classifier(), graph.Variable.assign, []

    def interrupted(variable, value):
        calls.append(variable)
        if len(calls) == 2:
            raise KeyboardInterrupt
        assign(variable, value)

    wanted = [weight + 1 for weight in model.get_weights()]
    monkeypatch.setattr(graph.Variable, "assign", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.set_weights(wanted)
    np.testing.assert_equal(model.get_weights(), wanted)


def interrupt_a_child_forked_during_a_long_step():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    step, _ = long_step(2000, 3000)

    def fork():
        if (child := os.fork()) != 0:
            os._exit(os.waitpid(child, 0)[1] != 0)
        send_sigint_after(0.5)
        with pytest.raises(KeyboardInterrupt):
            step()
        os._exit(0)

    threading.Timer(1, fork).start()
    step()


def test_ctrl_c_works_in_a_child_that_was_forked_during_a_long_step():
    run_apart(interrupt_a_child_forked_during_a_long_step, PYTHONWARNINGS="ignore")


def signal_a_handler_that_goes_on():
    seen = []
    signal.signal(signal.SIGINT, lambda *_: seen.append(True))
    step, count = long_step(1500, 10)
    calls = 0
    send_sigint_after(0.1)
    while not seen:
        step()
        calls += 1
    assert float(count) == calls


def test_a_step_goes_on_if_ctrl_c_has_a_handler_of_the_users_own():
    run_apart(signal_a_handler_that_goes_on)


def interrupt_a_shuffle():
    orders = []
    press_ctrl_c_after(0.01)
    with pytest.raises(KeyboardInterrupt):
        orders.extend(map(_core.Permutation, [10**8], [0], [0]))  # no Python runs in between
    assert not orders


def test_ctrl_c_ends_the_shuffling_of_many_rows():
    run_apart(interrupt_a_shuffle)


class SlowToGo:
    """Keeps the interpreter half torn down until the native call has returned into it."""

    def __del__(self, sleep=time.sleep):
        sleep(0.3)


def exit_during(name):
    os.slow_to_go = SlowToGo()
    atexit.register(time.sleep, 0.2)  # by then, thread pools refuse work
    threading.Thread(target=LONG_CALLS[name](classifier()), daemon=True).start()
    time.sleep(0.3)


@pytest.mark.parametrize("name", ["one epoch", "predict", "Hogwild", "SGDClassifier"])
def test_a_process_exits_cleanly_while_a_daemon_thread_is_in_a_call(name):
    run_apart(exit_during, name)
