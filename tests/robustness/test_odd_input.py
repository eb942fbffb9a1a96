"""Odd arrays give what their clean copies give, or a clear error that changes no weight."""

import inspect

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pynet
from pynet import activations, estimators, image, layers, losses, metrics, ops

REFUSALS = ValueError, TypeError, IndexError
DTYPES = ["f4", "f8", "f2", ">f4", "i1", "u1", "i4", ">i4", "i8", "u8", "?"]
SEEDED = settings(max_examples=25, derandomize=True, deadline=None, database=None)


def misaligned(array):
    buffer = b"\0" + array.tobytes()
    return np.frombuffer(buffer, array.dtype, offset=1).reshape(array.shape)


LAYOUTS = [
    np.copy,
    lambda array: array.copy("F"),
    lambda array: np.flip(np.flip(array).copy()),
    lambda array: np.stack([array, array], -1).astype(array.dtype)[..., 0],
    misaligned,
]


@st.composite
def odd_arrays(draw, usual_shape=()):
    """Draw small whole numbers in any type and layout, at times with one that is out of place."""
    any_shape = st.lists(st.sampled_from([3, 2, 1, 3, 5, 0]), max_size=4)
    shape = usual_shape if usual_shape and draw(st.integers(0, 4)) < 4 else draw(any_shape)
    rng = np.random.default_rng(draw(st.integers(0, 9)))
    array = np.array(rng.integers(3, size=shape), draw(st.sampled_from(DTYPES)))
    if array.size and array.dtype.kind in "fi" and draw(st.integers(0, 2)) == 2:
        strangers = [-1, 100] + [np.nan, np.inf, 0.5] * (array.dtype.kind == "f")
        array.flat[rng.integers(array.size)] = draw(st.sampled_from(strangers))
    return np.asarray(draw(st.sampled_from(LAYOUTS))(array))


def clean(array):
    return np.array(array, array.dtype.newbyteorder("="), order="C")


def outcome(function, *arrays):
    """Return the result, or the type of a refusal that pynet or NumPy gave in words."""
    try:
        return function(*arrays)
    except REFUSALS as error:
        assert "incompatible function arguments" not in str(error)  # pybind11's
        assert " " in str(error)
        return type(error)


def required_arrays(function):
    required = [p for p in inspect.signature(function).parameters.values() if p.default is p.empty]
    return len(required) * all(str(p.annotation).count("TensorLike") == 1 for p in required)


FUNCTIONS = {
    f"{module.__name__}.{name}": function
    for module in (ops, image, activations, losses, metrics)
    for name, function in inspect.getmembers(module, inspect.isfunction)
    if not name.startswith("_") and required_arrays(function)
}


@pytest.mark.parametrize("name", FUNCTIONS)
@SEEDED
@given(data=st.data())
def test_a_function_of_arrays(name, data):
    function = FUNCTIONS[name]
    arrays = [data.draw(odd_arrays()) for _ in range(required_arrays(function))]
    np.testing.assert_equal(outcome(function, *arrays), outcome(function, *map(clean, arrays)))


MODELS = {
    "dense": ((3,), lambda: [layers.Dense(4), layers.BatchNormalization()]),
    "convolutional": ((5, 5, 2), lambda: [layers.Conv2D(2, 2), layers.MaxPooling2D()]),
    "embedding": ((2,), lambda: [layers.Embedding(3, 4)]),
}


@pytest.mark.parametrize("method", ["fit", "train_on_batch", "evaluate", "predict"])
@pytest.mark.parametrize("kind", MODELS)
@settings(SEEDED, max_examples=60)
@given(data=st.data())
def test_a_model(kind, method, data):
    shape, stack = MODELS[kind]
    arrays = [data.draw(odd_arrays(usual)) for usual in [(5, *shape), (5,), (5,)]]

    def run(x, y, sample_weight):
        pynet.utils.set_random_seed(0)
        head = layers.Flatten(), layers.Dense(3, "softmax")
        model = pynet.Sequential([pynet.Input(shape), *stack(), *head])
        model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
        calls = {
            "fit": lambda: model.fit(x, y, 2, sample_weight=sample_weight, verbose=0).history,
            "train_on_batch": lambda: model.train_on_batch(x, y, sample_weight),
            "evaluate": lambda: model.evaluate(x, y, 2, sample_weight=sample_weight, verbose=0),
            "predict": lambda: model.predict(x, 2),
        }
        before, result, after = model.get_weights(), outcome(calls[method]), model.get_weights()
        if isinstance(result, type):
            np.testing.assert_equal(after, before)
        assert all(np.isfinite(weight).all() for weight in after)
        return result, after

    np.testing.assert_equal(run(*arrays), run(*(array.astype(float, "C") for array in arrays)))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", estimators.__all__)
@SEEDED
@given(x=odd_arrays((5, 3)), y=odd_arrays((5,)))
def test_an_estimator(name, x, y):
    def run(x, y):
        return getattr(estimators, name)(max_iter=2, random_state=0).fit(x, y).predict(x)

    np.testing.assert_equal(outcome(run, x, y), outcome(run, clean(x), clean(y)))
