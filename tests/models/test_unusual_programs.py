"""Programs that are unusual, but mean one clear thing."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pynet
from pynet import graph, layers, ops
from tests.training.common import assert_same_bits, classifier, normal, refused, regression, stack

X, Y = regression()


def test_a_time_series_may_change_class_before_its_validation_split():
    model, y = classifier(), np.arange(40) // 20
    history = model.fit(X, y, validation_split=0.25, shuffle=False, verbose=0).history
    assert history["val_loss"] == model.evaluate(X[30:], y[30:], verbose=0)[:1]
    with refused(model, "time series, pass shuffle=False"):
        model.fit(X, y, validation_split=0.25, verbose=0)


def test_a_dict_may_have_spare_keys_if_each_input_has_its_own():
    a, b = pynet.Input((3,), name="a"), pynet.Input((3,), name="b")
    model, data = pynet.Model([a, b], a - b), {"id": list("abcd" * 10), "b": X, "a": 3 * X}
    assert_allclose(model.predict(data), 2 * X, 1e-6)
    assert_allclose(model(data), 2 * X, 1e-6)
    with pytest.raises(ValueError, match=r"keys \['a', 'c'\]"):
        model.predict({"a": X, "c": X})


def test_columns_may_be_renamed_after_a_new_compile():
    model = stack(layers.Dense(1))
    old, new = (pd.DataFrame(X, columns=list(names)) for names in ("abc", "aBC"))
    model.fit(old, Y, verbose=0)
    with refused(model, "other columns"):
        model.fit(new, Y, verbose=0)
    model.compile("sgd", "mse")
    with refused(model, "other columns"):
        model.fit(pd.DataFrame(X, columns=list("baC")), Y, verbose=0)
    model.fit(new, Y, verbose=0)
    assert_array_equal(model.predict(new.iloc[:, ::-1]), model.predict(X))
    with refused(model, "other columns"):
        model.fit(old, Y, verbose=0)


@pytest.mark.parametrize(
    "formula",
    [
        lambda xp, x: xp.cumsum(x, 0),
        lambda xp, x: xp.reshape(xp.cumsum(x), (-1, 3)),
        lambda xp, x: xp.roll(x, 1, 0) * x,
        lambda xp, x: xp.roll(x, -13, 0) * x,
        lambda xp, x: x[:, :1] @ x[:1],
        lambda xp, x: x @ x[:1].T,
        lambda xp, x: x * x[xp.arange(xp.shape(x)[0]), xp.argmax(x, 1)][:, None],
        lambda xp, x: x * x[[0, -1, 1], [-1, 0, 1]],
        lambda xp, x: x * xp.sum(x[: xp.shape(x)[0] // 2], 0),
        lambda xp, x: x * xp.sum(x[-(xp.shape(x)[0] // 2) :: 2], 0),
        lambda xp, x: xp.concatenate(xp.split(x, 2)[::-1]) * x,
    ],
)
def test_operations_along_the_batch(formula):
    x = graph.placeholder((None, 3), "float64")
    y = formula(ops, x)
    function = graph.function([x], [y, *graph.grad(ops.sum(ops.sin(y)), [x])])
    for rows in 2, 10:
        point, step = normal(rows, 3).astype(float), 1e-6 * normal(rows, 3, seed=1).astype(float)
        value, gradient = function(point)
        above, below = (np.sin(formula(np, point + s)).sum() for s in (step, -step))
        assert_allclose(value, formula(np, point))
        assert np.sum(gradient * step) == pytest.approx((above - below) / 2, rel=1e-5)
    model = stack(layers.Lambda(lambda x: formula(ops, x)))
    assert_allclose(model.predict(X[:8], batch_size=8), formula(np, X[:8]), atol=1e-5)


def test_a_declared_batch_size_shows_in_shapes_and_binds_nothing(tmp_path):
    x = pynet.Input((2, 3), batch_size=8)
    hidden = layers.Dense(4)(layers.Flatten()(x))
    assert (x.shape, hidden.shape) == ((8, 2, 3), (8, 4))
    model = pynet.Model(x, hidden / ops.cast(ops.shape(hidden)[0], "float32"))
    model.compile("sgd", "mse")
    data = normal(13, 2, 3)
    model.fit(data, normal(13, 4), batch_size=5, verbose=0)
    model.save(tmp_path / "m.pynet")
    for each in model, pynet.models.load_model(tmp_path / "m.pynet"):
        assert each.input_shape == (8, 2, 3)
        assert_allclose(each.predict(data), model.layers[-1](data.reshape(13, 6)) / 13, 1e-5)
    fixed = pynet.Model(x, ops.reshape(x, (x.shape[0], -1)))
    assert_array_equal(fixed.predict(data[:8]), data[:8].reshape(8, 6))


def test_a_network_in_a_loss_is_used_as_for_inference_and_not_trained():
    def trained(is_frozen):
        pynet.utils.set_random_seed(1)
        parts = layers.Dense(4, activity_regularizer="l2"), layers.BatchNormalization()
        judge = pynet.Sequential([pynet.Input((3,)), *parts, layers.Dropout(0.5)])
        judge.trainable, before = not is_frozen, judge.get_weights()
        model = stack(layers.Dense(3), loss=lambda y, p: ops.mean((judge(y) - judge(p)) ** 2, -1))
        expected = np.mean((judge.predict(X) - judge.predict(model.predict(X))) ** 2)
        assert model.train_on_batch(X, X) == pytest.approx(expected, rel=1e-5)
        assert_same_bits(judge.get_weights(), before)
        return model.get_weights()

    assert_same_bits(trained(False), trained(True))


def test_targets_may_be_given_to_a_model_that_adds_its_own_loss():
    class Penalized(layers.Dense):
        def call(self, x):
            self.add_loss(ops.mean((y := super().call(x)) ** 2))
            return y

    first, second = (stack(Penalized(1), loss=None) for _ in "ab")
    first.fit(X, X, validation_data=(X, X), verbose=0)
    second.fit(X, verbose=0)
    assert_same_bits(first.get_weights(), second.get_weights())
    forgotten = stack(
        layers.Dense(1, kernel_regularizer="l2", activity_regularizer="l2"), loss=None
    )
    with refused(forgotten, "compiled without a loss"):
        forgotten.fit(X, Y, verbose=0)


def test_the_spellings_of_grad_cam():
    model = classifier()
    probabilities = model.predict(X)
    model.layers[-1].activation = None
    both = pynet.Model([model.inputs], [model.get_layer("hidden").output, model.output])
    for given in X, [X]:
        hidden, scores = (output.numpy() for output in both(given))
        assert (type(hidden), hidden.shape) == (np.ndarray, (40, 4))
        assert_allclose(ops.softmax(scores), probabilities, 1e-5)
    model.layers[-1].activation = "softmax"
    assert_array_equal(model(X).numpy(), probabilities)
    assert_array_equal(layers.Flatten()(np.eye(2, dtype=int)).numpy(), np.eye(2))


@pytest.mark.parametrize("length", [1, None])
def test_a_dozen_embeddings_side_by_side(length):
    ids = [pynet.Input((length,), dtype="int32") for _ in range(12)]
    tables = [layers.Embedding(5, 32) for _ in ids]
    joined = layers.Concatenate()([table(x) for table, x in zip(tables, ids, strict=True)])
    model = pynet.Model(ids, ops.sum(joined, (1, 2)))
    model.compile(pynet.optimizers.SGD(1.0), lambda y, p: p)
    before = model.get_weights()
    model.fit([np.full((4, 1), n % 5) for n in range(12)], np.zeros(4), verbose=0)
    for n, (old, new) in enumerate(zip(before, model.get_weights(), strict=True)):
        assert_allclose(old - new, np.eye(5)[n % 5, :, None] * np.ones(32), atol=1e-6)


@pytest.mark.parametrize(
    "distance",
    [
        lambda d: ops.sqrt(ops.sum(ops.square(d), -1)),
        lambda d: ops.sum(d**2, -1, keepdims=True) ** 0.5,
        lambda d: ops.sqrt(3 * ops.mean(d * d, -1)),
        lambda d: ops.sqrt(d[:, 0] ** 2 + d[:, 1] ** 2 + d[:, 2] ** 2),
        lambda d: ops.sqrt(ops.maximum(ops.diagonal(d @ d.T), 0)),
        lambda d: ops.sqrt(ops.einsum("ij,ij->i", d, d)),
        lambda d: (ops.sum(ops.abs(d) ** 2, -1) ** 0.25) ** 2,
        lambda d: ops.norm(d, axis=-1),
    ],
)
def test_a_distance_of_zero_adds_no_gradient(distance):
    a = graph.Variable([[3.0, 0, 4], [1, 2, 3]])
    (gradient,) = graph.grad(ops.sum(distance(a - np.array([[0, 0, 0], [1, 2, 3]]))), [a])
    assert_allclose(gradient.eval(), [[0.6, 0, 0.8], [0, 0, 0]], 1e-6)


def test_the_root_of_any_number_keeps_its_infinite_slope():
    x = graph.Variable(0.0)
    assert float(graph.grad(ops.sqrt(2 * x), [x])[0]) == np.inf
