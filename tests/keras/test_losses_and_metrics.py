"""Each loss and metric goes through one script under Keras and under pynet."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import pynet

ROWS, UNITS = 23, 5
rng = np.random.default_rng(0)
X = rng.normal(size=(ROWS, 3)).astype("float32")
WEIGHTS = rng.uniform(0.1, 2, ROWS).astype("float32")
NUMBERS = rng.integers(UNITS, size=ROWS)
TARGETS = {
    "values": rng.normal(size=(ROWS, UNITS)),
    "counts": rng.poisson(2, (ROWS, UNITS)) + 1,
    "bits": rng.integers(2, size=(ROWS, UNITS)),
    "signs": rng.choice([-1, 1], (ROWS, UNITS)),
    "soft": rng.dirichlet(np.ones(UNITS), ROWS),
    "one-hot": np.eye(UNITS)[NUMBERS],
    "numbers": NUMBERS,
}
LOGITS = {"from_logits": True}
SMOOTH = {"label_smoothing": 0.2}

# (class, settings, targets, the last layer's activation)
LOSSES = [
    ("MeanSquaredError", {}, "values", None),
    ("MeanSquaredError", {"reduction": "mean_with_sample_weight"}, "values", None),
    ("MeanAbsoluteError", {}, "values", None),
    ("MeanAbsolutePercentageError", {}, "counts", None),
    ("MeanSquaredLogarithmicError", {}, "counts", "softplus"),
    ("Huber", {"delta": 0.7}, "values", None),
    ("LogCosh", {}, "values", None),
    ("CosineSimilarity", {}, "values", None),
    ("Poisson", {}, "counts", "softplus"),
    ("KLDivergence", {}, "soft", "softmax"),
    ("Hinge", {}, "bits", None),
    ("SquaredHinge", {}, "signs", None),
    ("CategoricalHinge", {}, "one-hot", None),
    ("BinaryCrossentropy", {}, "bits", "sigmoid"),
    ("BinaryCrossentropy", {}, "soft", "softmax"),
    ("BinaryCrossentropy", LOGITS | SMOOTH, "bits", None),
    ("BinaryFocalCrossentropy", {}, "bits", "sigmoid"),
    ("BinaryFocalCrossentropy", LOGITS | SMOOTH | {"apply_class_balancing": True}, "bits", None),
    ("CategoricalFocalCrossentropy", {"gamma": 0.5}, "one-hot", "softmax"),
    ("CategoricalFocalCrossentropy", LOGITS | SMOOTH | {"alpha": [1, 2, 0.1, 1, 3]}, "soft", None),
    ("CategoricalCrossentropy", SMOOTH, "one-hot", "softmax"),
    ("CategoricalCrossentropy", {}, "one-hot", "sigmoid"),
    ("CategoricalCrossentropy", LOGITS, "soft", None),
    ("SparseCategoricalCrossentropy", {}, "numbers", "softmax"),
    ("SparseCategoricalCrossentropy", {}, "numbers", "sigmoid"),
    ("SparseCategoricalCrossentropy", LOGITS | SMOOTH, "numbers", None),
]
METRICS = [
    *(row for row in LOSSES if row[0] in pynet.metrics.__all__ and not row[1]),
    ("LogCoshError", {}, "values", None),
    ("BinaryCrossentropy", LOGITS | SMOOTH, "bits", None),
    ("SparseCategoricalCrossentropy", LOGITS, "numbers", None),
    ("RootMeanSquaredError", {}, "values", None),
    ("R2Score", {}, "values", None),
    ("R2Score", {"class_aggregation": "variance_weighted_average"}, "values", None),
    ("R2Score", {"class_aggregation": None}, "values", None),
    ("BinaryAccuracy", {"threshold": 0.3}, "bits", "sigmoid"),
    ("CategoricalAccuracy", {}, "one-hot", "softmax"),
    ("SparseCategoricalAccuracy", {}, "numbers", None),
    ("TopKCategoricalAccuracy", {"k": 2}, "one-hot", "softmax"),
    ("SparseTopKCategoricalAccuracy", {"k": 3}, "numbers", None),
    ("Precision", {}, "bits", "sigmoid"),
    ("Precision", {"thresholds": [0.7, 0.2, 0.4]}, "bits", "sigmoid"),
    ("Precision", {"top_k": 2}, "bits", "softmax"),
    ("Recall", {"class_id": 3}, "one-hot", "sigmoid"),
    ("Recall", {"top_k": 2, "class_id": 1, "thresholds": 0.3}, "bits", "softmax"),
    ("TruePositives", {}, "bits", "sigmoid"),
    ("TrueNegatives", {"thresholds": 0.3}, "bits", "sigmoid"),
    ("FalsePositives", {}, "bits", "sigmoid"),
    ("FalseNegatives", {}, "bits", "sigmoid"),
    ("F1Score", {}, "one-hot", "softmax"),
    ("F1Score", {"average": "micro", "threshold": 0.4}, "bits", "sigmoid"),
    ("F1Score", {"average": "macro"}, "one-hot", "softmax"),
    ("FBetaScore", {"average": "weighted", "beta": 2.0}, "one-hot", "softmax"),
    ("AUC", {}, "bits", "sigmoid"),
    ("AUC", {"curve": "PR", "num_thresholds": 17}, "bits", "sigmoid"),
    ("AUC", LOGITS, "bits", None),
    ("AUC", {"multi_label": True}, "bits", "sigmoid"),
    ("AUC", {"multi_label": True, "curve": "PR", "num_labels": UNITS}, "bits", "sigmoid"),
]


def each(table):
    return pytest.mark.parametrize(("name", "settings", "targets", "activation"), table, ids=str)


def dense(library, activation):
    model = library.Sequential([library.Input((3,)), library.layers.Dense(UNITS, activation)])
    rng = np.random.default_rng(1)
    model.set_weights([rng.normal(0, 0.7, weight.shape) for weight in model.weights])
    return model


@each(LOSSES)
def test_loss_trains_as_in_keras(name, settings, targets, activation):
    def script(library):
        y, model = TARGETS[targets].astype("float32"), dense(library, activation)
        model.compile(library.optimizers.SGD(0.05), getattr(library.losses, name)(**settings))
        history = model.fit(X, y, epochs=3, sample_weight=WEIGHTS, shuffle=False, verbose=0)
        return [history.history["loss"], *model.get_weights()]

    for ours, theirs in zip(script(pynet), script(keras), strict=True):
        assert_allclose(ours, theirs, rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize("reduction", ["sum", "none"])
@each([row for row in LOSSES if "reduction" not in row[1]])
def test_loss_of_arrays_is_that_of_keras(name, settings, targets, activation, reduction):
    y_true, y_pred = TARGETS[targets].astype("float32"), dense(pynet, activation).predict(X)
    ours, theirs = (
        getattr(library.losses, name)(**settings, reduction=reduction)(y_true, y_pred, WEIGHTS)
        for library in (pynet, keras)
    )
    assert_allclose(ours, theirs, rtol=2e-5, atol=2e-6)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
@each(METRICS)
def test_metric_is_that_of_keras(name, settings, targets, activation, weights):
    y_true, model = TARGETS[targets].astype("float32"), dense(pynet, activation)
    ours, theirs = (getattr(library.metrics, name)(**settings) for library in (pynet, keras))
    assert ours.name == theirs.name or theirs.name.startswith(ours.name)
    theirs.update_state(y_true, model.predict(X), weights)

    model.compile(loss=lambda y_true, y_pred: y_pred[:, 0], weighted_metrics=[ours])
    _, in_batches = model.evaluate(X, y_true, batch_size=7, sample_weight=weights, verbose=0)
    assert_allclose(in_batches, theirs.result(), rtol=2e-5)

    ours.reset_state()
    assert_allclose(ours(y_true, model.predict(X), weights), theirs.result(), rtol=2e-5)


@pytest.mark.parametrize("name", ["Sum", "Mean"])
def test_running_total_is_that_of_keras(name):
    ours, theirs = (getattr(library.metrics, name)() for library in (pynet, keras))
    for metric in ours, theirs:
        metric.update_state(X[:, 0], WEIGHTS)
        metric.update_state(X[:4, 1])
    assert_allclose(ours.result(), theirs.result(), rtol=1e-5)
