import numpy as np
import pytest

import pynet
from pynet import _core, layers
from pynet.callbacks import LambdaCallback
from pynet.training import step
from tests.training.common import assert_same_bits, counting, normal, stack

X, Y = normal(300, 16, 16, 3), np.arange(300) % 5


def convnet():
    pynet.utils.set_random_seed(0)
    features = [layers.Conv2D(16, 3), layers.BatchNormalization(), layers.ReLU()]
    features += [layers.MaxPooling2D(), layers.Conv2D(32, 3, activation="relu"), layers.Flatten()]
    head = [layers.Dropout(0.3), layers.Dense(5, "softmax")]
    settings = {"loss": "sparse_categorical_crossentropy", "metrics": ["accuracy"]}
    return stack(*features, *head, shape=X.shape[1:], optimizer="adam", **settings)


def train(model, epochs=2, **kwargs):
    history = model.fit(X, Y, 64, epochs, verbose=0, validation_split=0.1, **kwargs).history
    return [*model.get_weights(), model.predict(X), *(v[-1] for v in history.values())]


@pytest.fixture(scope="module")
def expected():
    return train(convnet())


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_a_seed_gives_the_same_bits_on_any_number_of_threads(expected, threads):
    pynet.set_num_threads(threads)
    try:
        found = train(convnet())
        with counting("run") as programs:  # after its first step, a program may choose fewer
            convnet().train_on_batch(X[:64], Y[:64])
    finally:
        pynet.set_num_threads(None)
    assert programs[0].threads_used == (threads if _core.HAS_OPENMP else 1)
    assert_same_bits(found, expected)


def test_results_do_not_depend_on_where_the_slices_end(expected, monkeypatch):
    monkeypatch.setattr(step, "SLICE_SECONDS", 0.0)
    with counting("run") as programs:
        assert_same_bits(train(convnet()), expected)
    assert programs.count(programs[0]) == 10


def test_a_callback_for_each_batch_changes_no_result(expected):
    hook = LambdaCallback(on_batch_end=lambda batch, logs: None)
    assert_same_bits(train(convnet(), callbacks=[hook]), expected)


def test_two_calls_of_fit_are_one(expected):
    model = convnet()
    train(model, epochs=1)
    assert_same_bits(train(model, epochs=1), expected)


def test_another_seed_gives_another_order():
    def trained(seed):
        pynet.utils.set_random_seed(seed)
        model = pynet.Sequential([layers.Dense(1, kernel_initializer="zeros")])
        model.compile("sgd", "mse")
        model.fit(X[:, 0, 0], Y, verbose=0)
        return model.get_weights()[0].tolist()

    assert trained(1) == trained(1) != trained(2)
