"""Void labels are left out of the loss and the metrics. Weights and factors may have any sign."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import pynet
from pynet import layers, losses, metrics, ops
from tests.training.common import classification, classifier, normal, passthrough, refused, stack

pytestmark = pytest.mark.usefixtures("device")

X, Y = classification()
VOID = np.arange(40) % 5 == 1
VOID[32:] = True  # a whole batch


def class_metrics():
    top = metrics.SparseTopKCategoricalAccuracy(2)
    return ["accuracy", top, metrics.F1Score("macro"), metrics.Precision(class_id=1)]


def assert_train_alike(first, second):
    for a, b in zip(first.get_weights(), second.get_weights(), strict=True):
        assert_allclose(a, b, atol=1e-6)


@pytest.mark.parametrize("ignored", [255, -1, 0])
@pytest.mark.parametrize("wrapped", [False, True])
def test_an_ignored_class_is_as_if_its_rows_were_not_there(ignored, wrapped):
    def function(y, p):
        return losses.sparse_categorical_crossentropy(y, p, ignore_class=ignored)

    loss = function if wrapped else losses.SparseCategoricalCrossentropy(ignore_class=ignored)
    y = np.where(VOID, ignored, Y)
    kept = y != ignored
    model, plain = (
        classifier(loss=loss, metrics=class_metrics()),
        classifier(metrics=class_metrics()),
    )
    expected = plain.evaluate(X[kept], y[kept], verbose=0)
    assert_allclose(model.evaluate(X, y, batch_size=8, verbose=0), expected, 1e-5)
    assert_allclose(model.train_on_batch(X, y), plain.train_on_batch(X[kept], y[kept]), 1e-5)
    assert_train_alike(model, plain)


def test_an_ignored_class_in_masks_of_pixels_and_on_arrays():
    scores = normal(4, 5, 5, 3)
    y = np.where(normal(4, 5, 5, seed=1) > 0.5, 255, np.arange(100).reshape(4, 5, 5) % 3)
    kept, loss = y != 255, losses.SparseCategoricalCrossentropy(True, ignore_class=255)
    expected = -special.log_softmax(scores[kept], -1)[range(kept.sum()), y[kept]].mean()
    model = stack(layers.Identity(), shape=(5, 5, 3), loss=loss, metrics=["accuracy"])
    results = model.evaluate(scores, y[..., None].astype("uint8"), batch_size=3, verbose=0)
    assert_allclose(results, [expected, (scores.argmax(-1) == y)[kept].mean()], 1e-5)
    metric = metrics.SparseCategoricalCrossentropy(from_logits=True, ignore_class=255)
    assert_allclose([loss(y, scores), metric(y, scores)], expected, 1e-5)
    with refused(model, "label 254 at row 0"):
        model.evaluate(scores, np.where(kept, y, 254))


@pytest.mark.parametrize("label", [-1, 3, 255, 1.5, np.nan, np.inf])
def test_any_label_with_no_weight_is_left_out(label):
    y, weights = np.where(VOID, label, Y), np.where(VOID, 0, 1 + np.arange(40) % 3)
    model, plain = (
        classifier(metrics=class_metrics(), weighted_metrics=["accuracy"]) for _ in "ab"
    )
    results = model.evaluate(X, y, sample_weight=weights, verbose=0)
    loss, *others = plain.evaluate(X[~VOID], Y[~VOID], sample_weight=weights[~VOID], verbose=0)
    assert_allclose(results, [loss * (~VOID).mean(), *others], 1e-5)
    model.fit(X, y, sample_weight=weights, verbose=0)
    plain.fit(X, Y, sample_weight=weights, verbose=0)
    assert_train_alike(model, plain)
    with refused(model, "at row 1"):
        model.fit(X, y, sample_weight=weights + 1, verbose=0)


def test_a_valid_label_with_no_weight_still_counts_in_plain_metrics():
    model = classifier()
    weighted = model.evaluate(X, Y, sample_weight=~VOID, verbose=0)
    assert weighted[1] == model.evaluate(X, Y, verbose=0)[1]


@pytest.mark.parametrize("loss", ["mse", lambda y, p: ops.mean((y - p) ** 2, -1)])
def test_nan_with_no_weight_in_a_regression(loss):
    y = np.where(VOID[:, None], np.nan, X + 2)
    model = stack(
        layers.Dense(3, kernel_initializer="identity"), loss=loss, metrics=["mae", "rmse"]
    )
    results = model.train_on_batch(X, y, sample_weight=~VOID)
    assert_allclose(results, [4 * (~VOID).mean(), 2, 2], 1e-5)
    assert_allclose(metrics.MeanAbsoluteError()(y, X, ~VOID), 2, 1e-5)
    with refused(model, "y holds NaN at row 1"):
        model.train_on_batch(X, y, sample_weight=np.ones(40))


def times_a_mask(y, p):
    return losses.sparse_categorical_crossentropy(y, p) * ops.cast((y >= 0) & (y != 255), "float32")


def by_one_hot(y, p):
    return -ops.sum(ops.one_hot(ops.cast(y, "int32"), 3) * ops.log(p), -1)


@pytest.mark.parametrize("loss", [times_a_mask, by_one_hot])
@pytest.mark.parametrize("mark", [-1, 255])
def test_a_mark_under_a_loss_that_masks_it(loss, mark):
    model, plain = classifier(loss=loss), classifier()
    accuracy = plain.evaluate(X[~VOID], Y[~VOID], verbose=0)[1]
    expected = plain.train_on_batch(X, Y, sample_weight=~VOID)[0]
    assert_allclose(model.train_on_batch(X, np.where(VOID, mark, Y)), [expected, accuracy], 1e-5)
    assert_train_alike(model, plain)
    with refused(model, "3"):
        model.train_on_batch(X, Y + 1)


def test_minus_one_under_a_loss_that_does_not_mask_it_is_refused():
    model = classifier(loss=lambda y, p: losses.sparse_categorical_crossentropy(ops.ravel(y), p))
    with refused(model, "-1"):
        model.train_on_batch(X, Y - 1)


def test_one_hot_of_minus_one_is_left_out():
    y = ops.one_hot(np.where(VOID, -1, Y), 3)
    assert not y[VOID].any()
    model, plain = classifier(loss="categorical_crossentropy"), classifier()
    loss, accuracy = plain.evaluate(X[~VOID], Y[~VOID], verbose=0)
    assert_allclose(model.evaluate(X, y, verbose=0), [loss * (~VOID).mean(), accuracy], 1e-5)


def test_built_in_metrics_leave_out_the_elements_that_a_loss_masks():
    def masked(y_true, y_pred):
        return (ops.where(ops.isnan(y_true), y_pred, y_true) - y_pred) ** 2

    x, y = [[1, 2], [3, 4]], [[3, np.nan], [4, 7]]
    model = passthrough(width=2, loss=masked, metrics=[masked, "mae"])
    assert model.evaluate(x, y, verbose=0) == [3.5, 3.5, 2]


def test_a_masked_yes_or_no_is_not_a_no():
    def masked(y, p):
        return losses.binary_crossentropy(y, p) * ops.cast(y[:, 0] != -1, "float32")

    model = passthrough("sigmoid", loss=masked, metrics=["accuracy", "precision"])
    assert model.evaluate([[1], [1], [-1], [1]], [1, -1, 1, 0], verbose=0)[1:] == [1 / 3, 0.5]


@pytest.mark.parametrize("spelling", ["weights", "targets"])
def test_reinforce(spelling):
    advantages = np.round(2 * normal(40, seed=3))
    logits = layers.Dense(3, "softmax", kernel_initializer="zeros")
    if spelling == "weights":
        model = stack(logits, loss="sparse_categorical_crossentropy", metrics=["accuracy"])
        model.train_on_batch(X, Y, sample_weight=advantages)
    else:
        model = stack(logits, loss="categorical_crossentropy", metrics=["accuracy"])
        model.train_on_batch(X, np.eye(3)[Y] * advantages[:, None])
    ascent = X.T @ (advantages[:, None] * (np.eye(3)[Y] - 1 / 3)) / 40
    assert_allclose(logits.kernel.numpy(), 0.01 * ascent, atol=1e-7)
    with refused(model, r"class_weight\[0\]"):
        model.train_on_batch(X, Y if spelling == "weights" else np.eye(3)[Y], class_weight={0: -1})


def test_binary_targets_may_be_a_little_out_of_range():
    y, scores = np.array([1.02, 1.19, -1e-7, -0.1]), np.array([1.0, 2, -1, 0])
    model = passthrough("sigmoid", loss="binary_crossentropy", metrics=["accuracy", "auc"])
    expected = np.mean(np.logaddexp(0, scores) - y * scores)
    assert_allclose(model.evaluate(scores, y, verbose=0), [expected, 1, 1], 1e-6)


def test_class_weights_for_one_of_two_outputs():
    def trained(**weights):
        pynet.utils.set_random_seed(0)
        x = pynet.Input((3,))
        heads = layers.Dense(1, "sigmoid", name="kind")(x), layers.Dense(1, name="size")(x)
        model = pynet.Model(x, heads)
        model.compile("sgd", ["binary_crossentropy", "mse"])
        model.fit(X, [Y % 2, X[:, 0]], verbose=0, **weights)
        return model

    by_class = trained(class_weight={"kind": {0: 1, 1: 3}})
    assert_train_alike(by_class, trained(sample_weight={"kind": 1 + 2 * (Y % 2)}))
    for wrong, message in ({0: 1, 1: 3}, "by their names"), ({"kinds": {0: 1}}, "the key 'kinds'"):
        with pytest.raises(ValueError, match=message):
            trained(class_weight=wrong)


@pytest.mark.parametrize("label", [-1, 7, 255])
def test_a_loss_that_only_weighs_by_its_labels_masks_none(label):
    def weighted(y, p):
        return losses.sparse_categorical_crossentropy(y, p) * ops.where(y == 1, 3.0, 1.0)

    model = classifier(loss=weighted, metrics=None)
    with refused(model, f"label {label} at row 1"):
        model.fit(X, np.where(VOID, label, Y), verbose=0)


@pytest.mark.parametrize(
    "loss",
    [
        lambda y, p: losses.binary_crossentropy(y * (y != -1), p * (y != -1)),
        lambda y, p: losses.binary_crossentropy(ops.where(y < 0, 0, y), p) * (y[:, 0] >= 0),
        lambda y, p: ops.where(y != -1, (y - p) ** 2, 0),
    ],
)
def test_minus_one_is_void_however_the_loss_masks_it(loss):
    model = passthrough("sigmoid", loss=loss, metrics=["accuracy", "precision"])
    assert model.evaluate([3, 3, 3, -3], [1, -1, -1, 0], verbose=0)[1:] == [1, 1]


def test_minus_one_is_a_no_to_a_loss_that_learns_from_it():
    model = passthrough(
        "sigmoid", loss=lambda y, p: ops.where(y > 0, 1 - p, p), metrics=["precision"]
    )
    assert model.evaluate([3, 3], [1, -1], verbose=0)[1] == 0.5


def test_figures_that_are_divided_by_their_weights_take_their_sizes():
    loss = losses.MeanAbsoluteError(reduction="mean_with_sample_weight")
    model = passthrough(loss=loss, weighted_metrics=["mae"])
    assert model.evaluate([1, 3], [0, 0], sample_weight=np.array([1, -1]), verbose=0) == [-1, 2]
