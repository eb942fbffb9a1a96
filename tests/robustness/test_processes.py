"""Training works in child processes, in threads, and beside other users of OpenMP."""

import importlib.util
import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pynet
from pynet import losses, metrics
from tests.robustness.common import X, Y, classifier, run_apart, train


def train_in_children(method):
    pynet.set_num_threads(2)
    expected = train(classifier())  # the parent now has a pool of threads
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert pool.map(train, [classifier(), classifier()]) == [expected] * 2
    assert train(classifier()) == expected


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_train_as_their_parent_does(method):
    run_apart(train_in_children, method)


def succeeds_in_a_fork(check):
    if (child := os.fork()) == 0:
        os._exit(0 if check() else 1)
    return os.waitpid(child, 0)[1] == 0


def fork_during_a_fit():
    pynet.set_num_threads(2)
    expected, model = train(classifier()), classifier()
    threading.Thread(target=train, args=(model, 10**9), daemon=True).start()
    for _ in range(5):
        assert succeeds_in_a_fork(lambda: train(classifier()) == expected)
    os._exit(0)


def fork_while_a_metric_is_read():
    reading, forked = threading.Event(), threading.Event()

    class Slow(metrics.MeanAbsoluteError):
        def value(self):
            reading.set()
            forked.wait(1)
            return super().value()

    expected, model = train(classifier()), classifier()
    model.compile("sgd", losses.MeanSquaredError(), metrics=[Slow()])
    threading.Thread(target=model.evaluate, args=(X, X[:, :4]), kwargs={"verbose": 0}).start()
    reading.wait()
    assert succeeds_in_a_fork(lambda: train(classifier()) == expected)
    forked.set()


@pytest.mark.parametrize("scene", [fork_during_a_fit, fork_while_a_metric_is_read])
def test_a_fork_trains_though_another_thread_was_at_work(scene):
    run_apart(scene, PYTHONWARNINGS="ignore::DeprecationWarning")  # Python's, about such forks


def train_and_count_threads(model):
    return train(model), pynet.get_num_threads()


def train_under_joblib():
    import joblib

    expected, job = train(classifier()), joblib.delayed(train_and_count_threads)
    with joblib.parallel_config("loky", n_jobs=2, inner_max_num_threads=1):
        assert joblib.Parallel()(job(classifier()) for _ in range(2)) == [(expected, 1)] * 2


def test_joblib_workers_train_within_their_share_of_threads():
    run_apart(train_under_joblib)


def predict_in_eight_threads():
    model, parts = classifier(), [X[start:] for start in range(0, 1024, 128)] * 10
    with ThreadPoolExecutor(8) as pool:  # the first calls also compile at the same time
        together = list(pool.map(lambda x: model.predict(x, verbose=0), parts))
    for x, found in zip(parts, together, strict=True):
        np.testing.assert_array_equal(found, model.predict(x, verbose=0))


def test_eight_concurrent_predictions_equal_serial_ones():
    run_apart(predict_in_eight_threads)


def train_in_two_threads():
    alone = [train(classifier(seed), 20) for seed in (1, 2)]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(train, [classifier(1), classifier(2)], [20, 20])) == alone


def test_models_in_two_threads_share_no_random_state():
    run_apart(train_in_two_threads)


def fit_a_busy_model():
    model, refusals = classifier(), []
    with ThreadPoolExecutor(1) as pool:
        intrude = pynet.callbacks.LambdaCallback(
            on_epoch_end=lambda *_: refusals.append(pool.submit(train, model).exception())
        )
        model.fit(X, Y, batch_size=256, epochs=2, callbacks=[intrude], verbose=0)
    assert ["already being trained" in str(error) for error in refusals] == [True, True]
    assert model.predict(X, verbose=0).tobytes() == train(classifier())


def test_a_second_fit_is_refused_and_leaves_the_first_alone():
    run_apart(fit_a_busy_model)


def use_torch():
    import torch

    assert (torch.full((1 << 20,), 1e-30) * 1e-10).view(torch.int32).all()  # denormals survive
    return torch.get_num_threads()


def use_sklearn():
    from sklearn.cluster import KMeans

    return KMeans(3, random_state=0).fit(X).labels_.tolist()


def train_beside(package):
    use, expected = {"torch": use_torch, "sklearn": use_sklearn}[package], train(classifier())
    before = use()
    assert train(classifier()) == expected
    assert use() == before
    assert (np.full(9, 1e-30, "float32") * np.float32(1e-10)).view("int32").all()
    assert succeeds_in_a_fork(lambda: train(classifier()) == expected)
    print(expected.hex())


@pytest.mark.parametrize("is_first", [True, False], ids=["before", "after"])
@pytest.mark.parametrize("package", ["torch", "sklearn"])
def test_another_user_of_openmp_changes_nothing(package, is_first):
    if not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")
    first = f"import {package}" if is_first else ""
    output = run_apart(train_beside, package, first=first, PYTHONWARNINGS="ignore")
    assert bytes.fromhex(output) == train(classifier())
