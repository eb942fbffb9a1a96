from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pynet
from pynet import layers, ops
from tests.training.common import classifier, counting, normal, passthrough, regressor, stack

pytestmark = pytest.mark.usefixtures("device")


def by_hand(model, x):
    w1, b1, w2, b2 = model.get_weights()
    return np.tanh(x @ w1 + b1) @ w2 + b2


def warmed_up(model, x):
    for _ in range(3):
        model.predict(x)
    return model


def test_any_number_of_rows_runs_one_program_in_silence(capsys):
    model = regressor()
    with counting("__init__") as compiled:
        for rows in 1, 7, 10_000, 0:
            x = normal(rows, 3)
            np.testing.assert_allclose(model.predict(x), by_hand(model, x), atol=1e-5, strict=True)
    assert len(compiled) == 1
    assert capsys.readouterr() == ("", "")


def test_an_empty_list_gives_an_empty_array():
    assert classifier().predict([]).shape == (0, 3)


def test_repeated_calls_notice_weights_settings_and_shapes():
    x = normal(1, 3)
    model = warmed_up(regressor(), x)
    first = model.predict(x)
    assert model.predict(x) is not first
    model.set_weights([weight + 1 for weight in model.get_weights()])
    np.testing.assert_allclose(model.predict(x), by_hand(model, x), rtol=1e-5)
    warmed_up(model, x).train_on_batch(x, np.ones(1))
    np.testing.assert_allclose(model.predict(x), by_hand(model, x), rtol=1e-5)
    model.layers[-1].activation = ops.square
    np.testing.assert_allclose(model.predict(x), by_hand(model, x) ** 2, rtol=1e-5)
    with pytest.raises(ValueError, match=r"shape \(1, 4\)"):
        warmed_up(model, x).predict(normal(1, 4))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": np.array([[0, np.nan, 0]], "float32")}, ValueError, "NaN at row 0, column 1"),
        ({"x": np.array([["a", "b", "c"]])}, TypeError, "holds 'a'"),
        ({"verbose": "loud"}, ValueError, "verbose"),
        ({"batch_size": 0}, ValueError, "batch_size"),
    ],
)
def test_repeated_calls_still_refuse_bad_input(arguments, error, message):
    x = normal(1, 3)
    with pytest.raises(error, match=message):
        warmed_up(regressor(), x).predict(**{"x": x} | arguments)


def test_repeated_calls_still_check_integers():
    model = pynet.Sequential([pynet.Input((1,), dtype="int32"), layers.Embedding(5, 2, name="e")])
    with pytest.raises(ValueError, match=r"holds 1\.5 at row 0"):
        warmed_up(model, np.array([[1.0]])).predict(np.array([[1.5]]))
    with pytest.raises(ValueError, match=r'"e"'):
        warmed_up(model, np.array([[1]], "int32")).predict(np.array([[5]], "int32"))


def test_threads_share_a_model():
    model, rows = regressor(), [normal(1 + seed % 3, 3, seed=seed) for seed in range(2000)]
    with ThreadPoolExecutor(4) as pool:
        found = np.concatenate(list(pool.map(model.predict, rows)))
    np.testing.assert_allclose(found, by_hand(model, np.concatenate(rows)), atol=1e-5)


@pytest.mark.parametrize(
    ("function", "oracle"),
    [
        (lambda x: x - ops.mean(x, 0), lambda x: x - x.mean(0)),
        (lambda x: x @ ops.transpose(x) @ x, lambda x: x @ x.T @ x),
        (lambda x: x[::-1], lambda x: x[::-1]),
    ],
)
def test_a_model_that_mixes_rows_sees_the_batches_that_were_asked_for(function, oracle):
    model, x = stack(layers.Lambda(function)), normal(11, 3)
    for size in 4, 4, 4, 11, 11, 11, 4:
        expected = np.concatenate([oracle(x[i : i + size]) for i in range(0, 11, size)])
        np.testing.assert_allclose(model.predict(x, size), expected, atol=1e-4)
        assert model.evaluate(x, expected, size, verbose=0) < 1e-8
    np.testing.assert_allclose(model.predict_on_batch(x), oracle(x), atol=1e-4)


def test_batches_and_steps():
    model, x = regressor(), normal(10, 3)
    whole = model.predict(x)
    for stream in (x[i : i + 4] for i in (0, 4, 8)), [(x[:6], None), (x[6:], None)]:
        np.testing.assert_array_equal(model.predict(stream, steps=9), whole)
    np.testing.assert_array_equal(model.predict(x, batch_size=3, steps=2), whole[:6])


@pytest.mark.parametrize(
    ("activation", "loss", "x", "expected"),
    [
        ("softmax", "categorical_crossentropy", [[0, 2, 1], [3, 0, 0]], [1, 0]),
        ("sigmoid", "binary_crossentropy", [[0.2], [-0.2]], [1, 0]),
        (None, pynet.losses.BinaryCrossentropy(from_logits=True), [[0.2], [-0.2]], [1, 0]),
        (None, "hinge", [[0.2], [-0.2]], [1, 0]),
        (None, "mse", [[0.2], [0.7]], [0, 1]),
    ],
)
def test_predict_classes(activation, loss, x, expected):
    model = passthrough(activation, len(x[0]), loss=loss)
    assert model.predict_classes(x).tolist() == expected
    assert model.predict_classes([row] for row in x).tolist() == expected


def test_jacobian_agrees_with_finite_differences():
    first = layers.Conv1D(2, 2, activation="tanh", dtype="float64")
    rest = [layers.Flatten(dtype="float64"), layers.Dense(3, "softmax", dtype="float64")]
    model = pynet.Sequential([pynet.Input((4, 2), dtype="float64"), first, *rest])
    x = normal(5, 4, 2).astype(float)
    jacobian = model.jacobian(x)
    assert jacobian.shape == (5, 3, 4, 2)
    for index in np.ndindex(4, 2):
        step = np.zeros((4, 2))
        step[index] = 1e-6
        slope = (model.predict(x + step) - model.predict(x - step)) / 2e-6
        np.testing.assert_allclose(jacobian[:, :, *index], slope, atol=1e-8)


def test_jacobian_has_a_part_for_each_input():
    a, b = pynet.Input((1,)), pynet.Input((1,))
    by_a, by_b = pynet.Model([a, b], a * b * b).jacobian([[[2]], [[3]]])
    assert (by_a.tolist(), by_b.tolist()) == ([[[9]]], [[[12]]])


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_indices_have_no_jacobian(dtype):
    ids, x = pynet.Input((1,), dtype=dtype), pynet.Input((2,))
    found = layers.Flatten()(layers.Embedding(5, 2)(ids))
    with pytest.raises(TypeError, match="no derivatives"):
        pynet.Model(ids, found).jacobian(np.ones((3, 1)))
    by_ids, by_x = pynet.Model([ids, x], found + 2 * x).jacobian([np.ones((3, 1)), normal(3, 2)])
    assert by_ids is None
    np.testing.assert_array_equal(by_x, np.tile(2 * np.eye(2), (3, 1, 1)))
