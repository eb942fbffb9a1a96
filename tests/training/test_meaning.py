"""What a loss implies for metrics, labels and classes, whether it is built in or wraps one."""

import numpy as np
import pytest
from scipy import special

from pynet import layers, losses, metrics, ops
from tests.training.common import classifier, normal, passthrough, refused, stack

SORTED = np.repeat([0, 1, 2], 40)


class Doubled(losses.Loss):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def call(self, y_true, y_pred):
        return 2 * self.inner.call(y_true, y_pred)


either = pytest.mark.parametrize("wrap", [lambda loss: loss, Doubled], ids=["built in", "wrapped"])


@either
def test_metrics_see_the_softmax_of_categorical_logits(wrap):
    logits, labels = normal(30, 3), np.eye(3)[np.arange(30) % 3]
    names = ["precision", "recall", "categorical_crossentropy", "mae"]
    model = passthrough(width=3, loss=wrap(losses.CategoricalCrossentropy(True)), metrics=names)
    p = special.softmax(logits, 1)
    hits = (labels * (p > 0.5)).sum()
    entropy, error = -(labels * np.log(p)).sum(1).mean(), abs(labels - logits).mean()
    expected = [hits / (p > 0.5).sum(), hits / 30, entropy, error]
    assert model.evaluate(logits, labels, verbose=0)[1:] == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize(
    ("last", "loss"),
    [
        (layers.Softmax(axis=1), losses.CategoricalCrossentropy(axis=1)),
        (layers.Identity(), losses.CategoricalCrossentropy(True, axis=1)),
        (layers.Identity(), Doubled(losses.CategoricalCrossentropy(True, axis=1))),
        (layers.Softmax(axis=1), "mse"),
    ],
)
def test_the_classes_lie_along_the_axis_of_the_loss(last, loss):
    x, classes = normal(8, 3, 4, 5), normal(8, 3, 4, 5, seed=1).argmax(1)
    y, p = np.moveaxis(np.eye(3)[classes], -1, 1), special.softmax(x, 1)
    reported = ["accuracy", metrics.Recall(class_id=1), metrics.CategoricalCrossentropy(axis=1)]
    model = stack(last, shape=(3, 4, 5), loss=loss, metrics=reported)
    recall, entropy = (p[:, 1] > 0.5)[classes == 1].mean(), -(y * np.log(p)).sum(1).mean()
    expected = [(x.argmax(1) == classes).mean(), recall, entropy]
    assert model.evaluate(x, y, verbose=0)[1:] == pytest.approx(expected, 1e-5)
    np.testing.assert_array_equal(model.predict_classes(x), x.argmax(1))


def test_class_weights_follow_the_axis_of_the_loss():
    x, classes = normal(8, 3, 5), normal(8, 3, 5, seed=1).argmax(1)
    y = np.moveaxis(np.eye(3)[classes], -1, 1)
    model = stack(
        layers.Identity(), shape=(3, 5), loss=losses.CategoricalCrossentropy(True, axis=1)
    )
    each = -(y * special.log_softmax(x, 1)).sum(1) * np.where(classes == 2, 4, 1)
    assert model.train_on_batch(x, y, class_weight={2: 4}) == pytest.approx(each.mean(), 1e-5)


@either
def test_one_logit_is_positive_above_zero(wrap):
    model = passthrough(loss=wrap(losses.BinaryCrossentropy(True)), metrics=["accuracy"])
    assert model.predict_classes([0.2, -1]).tolist() == [1, 0]
    assert model.evaluate([0.2, -1], [1, 0], verbose=0)[1] == 1


def test_labels_that_an_own_loss_only_hands_on_are_checked():
    model = stack(layers.Dense(1, "sigmoid"), loss=lambda y, p: losses.binary_crossentropy(y, p))
    with refused(model, r"label 2 at row 1 is outside \[0, 1\]"):
        model.fit(normal(2, 3), [1, 2])


@pytest.mark.parametrize(
    "loss",
    [
        lambda y, p: losses.binary_crossentropy(y, p) * ops.cast(y[:, 0] >= 0, "float32"),
        lambda y, p: losses.binary_crossentropy((y + 1) / 2, p) / 2,
    ],
    ids=["masked", "recoded"],
)
def test_labels_that_an_own_loss_reads_itself_are_not_checked(loss):
    found = passthrough(loss=loss).evaluate([0.5, 0.5], [1, -1], verbose=0)
    assert found == pytest.approx(np.log(2) / 2)


@pytest.mark.parametrize(
    ("loss", "y"),
    [
        ("mse", np.eye(3)[SORTED]),
        (Doubled(losses.SparseCategoricalCrossentropy()), SORTED),
        (lambda y, p: -ops.log(ops.sum(ops.one_hot(y, 3) * p, -1)), SORTED),
    ],
)
def test_grouped_classes_are_noticed_whatever_the_loss(loss, y):
    model = classifier(loss=loss, metrics=None)
    with refused(model, "grouped by class"):
        model.fit(normal(120, 3), y, validation_split=0.3)
