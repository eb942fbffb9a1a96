"""Losses beside their formulas in NumPy and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from scipy.spatial import distance

from pynet import graph, losses

rng = np.random.default_rng(0)
A, B = rng.normal(size=(2, 7, 3))
P, Q = rng.dirichlet(np.full(3, 2.0), (2, 7))
CLASSES = rng.integers(3, size=7)
ONE_HOT = np.eye(3)[CLASSES]
MARGINS = np.maximum(1 - np.sign(A) * B, 0)
RIVALS = np.where(ONE_HOT, 0, B).max(1)
BERNOULLI = -(P * np.log(Q) + (1 - P) * np.log(1 - Q)).mean(1)
SMOOTHED = -((0.7 * ONE_HOT + 0.1) * np.log(Q)).sum(1)
HIT = np.where(ONE_HOT, Q, 1 - Q)
FOCAL = -((1 - HIT) ** 1.5) * np.log(HIT)

CASES = [
    (losses.MeanSquaredError(), A, B, ((A - B) ** 2).mean(1)),
    (losses.MeanAbsoluteError(), A, B, abs(A - B).mean(1)),
    (losses.MeanAbsolutePercentageError(), A, B, 100 * abs(1 - B / A).mean(1)),
    (losses.MeanSquaredLogarithmicError(), P, Q, (np.log((1 + P) / (1 + Q)) ** 2).mean(1)),
    (losses.Huber(0.6), A, B, special.huber(0.6, A - B).mean(1)),
    (losses.LogCosh(), A, B, np.log(np.cosh(A - B)).mean(1)),
    (losses.CosineSimilarity(), A, B, distance.cdist(A, B, "cosine").diagonal() - 1),
    (losses.Poisson(), ONE_HOT, Q, (Q - ONE_HOT * np.log(Q)).mean(1)),
    (losses.KLDivergence(), P, Q, special.rel_entr(P, Q).sum(1)),
    (losses.Hinge(), np.sign(A), B, MARGINS.mean(1)),
    (losses.SquaredHinge(), A > 0, B, (MARGINS**2).mean(1)),
    (losses.CategoricalHinge(), ONE_HOT, B, np.maximum(1 + RIVALS - B[range(7), CLASSES], 0)),
    (losses.BinaryCrossentropy(), P, Q, BERNOULLI),
    (losses.BinaryCrossentropy(True), P, special.logit(Q), BERNOULLI),
    (losses.BinaryFocalCrossentropy(gamma=1.5), ONE_HOT, Q, FOCAL.mean(1)),
    (losses.CategoricalFocalCrossentropy([1, 2, 3], 1.5), ONE_HOT, Q, ONE_HOT * FOCAL @ [1, 2, 3]),
    (losses.CategoricalCrossentropy(), P, Q, -(P * np.log(Q)).sum(1)),
    (losses.CategoricalCrossentropy(True, 0.3), ONE_HOT, np.log(Q) + 5, SMOOTHED),
    (losses.SparseCategoricalCrossentropy(), CLASSES, Q, -np.log(Q[range(7), CLASSES])),
    (losses.SparseCategoricalCrossentropy(label_smoothing=0.3), CLASSES[:, None], Q, SMOOTHED),
]


@pytest.mark.parametrize(
    ("loss", "y_true", "y_pred", "rows"), CASES, ids=[c[0].name for c in CASES]
)
def test_each_reduction_of_a_loss_made_from_its_config(loss, y_true, y_pred, rows):
    weights = np.arange(7.0)
    expected = {
        None: weights * rows,
        "sum": weights @ rows,
        "sum_over_batch_size": weights @ rows / 7,
        "mean_with_sample_weight": np.average(rows, weights=weights),
    }
    assert_allclose(loss(y_true, y_pred), rows.mean(), rtol=1e-5)
    for reduction, value in expected.items():
        copy = type(loss).from_config(loss.get_config() | {"reduction": reduction})
        assert_allclose(copy(y_true, y_pred, weights), value, rtol=1e-5)


@pytest.mark.parametrize("name", ["mse", "MSE", "mean_squared_error", "MeanSquaredError"])
def test_a_loss_is_found_by_any_of_its_names(name):
    assert_allclose(losses.get(name)(A, B), np.mean((A - B) ** 2))


def test_a_changed_setting_takes_effect():
    loss = losses.Huber()
    loss(A, B)
    loss.delta = 0.1
    assert_allclose(loss(A, B), special.huber(0.1, A - B).mean())


def test_extreme_logits_give_exact_losses():
    assert losses.binary_crossentropy([[0]], [[500.0]], from_logits=True) == 500
    assert losses.sparse_categorical_crossentropy([0], [[0.0, 500.0]], from_logits=True) == 500


@pytest.mark.parametrize(
    "kind", [losses.BinaryFocalCrossentropy, losses.CategoricalFocalCrossentropy]
)
def test_a_focal_loss_has_a_slope_where_it_is_sure_and_wrong_and_none_where_it_is_right(kind):
    logits = graph.Variable([[200.0, -200], [200, -200]])
    loss = kind(gamma=0.5, from_logits=True)(np.eye(2), logits)
    right, wrong = graph.grad(loss, [logits])[0].eval()
    assert_allclose(right, 0, atol=1e-9)
    assert wrong[0] > 0.1 and wrong[1] < -0.1


def test_predictions_that_dropout_has_all_zeroed_have_a_finite_cross_entropy_and_slope():
    zeros = graph.Variable([[0.0, 0.0]])
    loss = losses.CategoricalCrossentropy()([[0, 1]], zeros)
    assert_allclose(loss.eval(), -np.log(1e-7), rtol=1e-6)
    assert np.isfinite(graph.grad(loss, [zeros])[0].eval()).all()
