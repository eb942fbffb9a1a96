"""The networks train as scikit-learn's do, and their additions work."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import neural_network
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import pynet
from pynet import losses, ops
from pynet.estimators import MLPClassifier, MLPRegressor
from tests.estimators.common import NETWORKS, parameters, problem, unconverged

pytestmark = unconverged


def twins(kind, **settings):
    """Return our estimator and scikit-learn's. One `random_state` gives both the same start."""
    common = {"hidden_layer_sizes": (7, 5), "random_state": 0, "shuffle": False, "alpha": 0.5}
    return [make(**common | settings) for make in (kind, getattr(neural_network, kind.__name__))]


def task(name):
    x, labels = problem(MLPClassifier())
    _, values = problem(MLPRegressor())
    return {
        "binary": (MLPClassifier, x, labels > 0),
        "classes": (MLPClassifier, x, labels),
        "labels": (MLPClassifier, x, (x[:, :3] > 0).astype(int)),
        "value": (MLPRegressor, x, values),
    }[name]


@pytest.mark.parametrize("name", ["binary", "classes", "labels", "value"])
@pytest.mark.parametrize(
    "settings",
    [
        {"activation": "tanh"},
        {"solver": "sgd", "learning_rate_init": 0.01},
        {"solver": "sgd", "nesterovs_momentum": False, "activation": "logistic"},
        {"solver": "sgd", "learning_rate": "invscaling", "activation": "identity", "momentum": 0},
    ],
    ids=str,
)
def test_steps_equal_scikit_learns(name, settings):
    kind, x, y = task(name)
    ours, theirs = (model.fit(x, y) for model in twins(kind, max_iter=5, batch_size=40, **settings))
    assert_allclose(parameters(ours), parameters(theirs), atol=1e-5)
    assert_allclose(ours.loss_curve_, theirs.loss_curve_, rtol=1e-5)
    assert ours.out_activation_ == theirs.out_activation_
    method = "predict_proba" if kind is MLPClassifier else "predict"
    assert_allclose(getattr(ours, method)(x), getattr(theirs, method)(x), atol=1e-5)


@pytest.mark.parametrize("name", ["binary", "classes", "labels", "value"])
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_lbfgs_equals_scikit_learns(name, form, rng):
    kind, x, y = task(name)
    weights = 5 * rng.random(len(y))
    models = twins(kind, solver="lbfgs", max_iter=10, activation="tanh")
    ours, theirs = (model.fit(form(x), y, sample_weight=weights) for model in models)
    assert_allclose(parameters(ours), parameters(theirs), atol=1e-7)
    assert (ours.n_iter_, ours.loss_) == pytest.approx((theirs.n_iter_, theirs.loss_))


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_several_outputs_train_as_scikit_learns(loss):
    x, _ = problem(MLPRegressor())
    models = twins(MLPRegressor, loss=loss, solver="sgd", max_iter=10)
    assert_allclose(*(parameters(model.fit(x, abs(x[:, :2]))) for model in models), atol=1e-5)


@pytest.mark.parametrize("learning_rate", ["constant", "adaptive"])
def test_training_stops_when_scikit_learns_does(learning_rate):
    settings = {"solver": "sgd", "learning_rate": learning_rate, "tol": 0.02, "n_iter_no_change": 3}
    ours, theirs = (m.fit(*problem(m)) for m in twins(MLPRegressor, **settings))
    assert ours.n_iter_ == theirs.n_iter_ < 200


def test_the_defaults_learn_the_digits():
    x, x_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
    model = MLPClassifier(random_state=0).fit(x, y)
    assert model.score(x_test, y_test) > 0.965
    assert isinstance(model.model_, pynet.Sequential)
    assert_allclose(model.model_.predict(x_test, verbose=0), model.predict_proba(x_test), atol=1e-6)


def own_loss(y_true, y_pred):
    return ops.mean((y_true - y_pred) ** 2, axis=-1)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "loss",
    [
        *["hinge", "categorical_hinge", "binary_crossentropy", "kl_divergence", own_loss],
        losses.CategoricalCrossentropy(label_smoothing=0.1),
        losses.SparseCategoricalCrossentropy(from_logits=True),
        losses.BinaryCrossentropy(from_logits=True),
    ],
)
def test_a_classifier_learns_with_any_loss(loss, classes):
    x, y = problem(MLPClassifier(), classes)
    model = MLPClassifier(loss=loss, learning_rate_init=0.01, random_state=0)
    assert model.fit(x, y, X_val=x, y_val=y).score(x, y) == model.validation_scores_[-1] > 0.95
    if loss in ("hinge", "categorical_hinge"):
        assert not hasattr(model, "predict_proba")
    else:
        assert_allclose(model.predict_proba(x).sum(axis=1), 1)
        assert_array_equal(model.predict_proba(x).argmax(axis=1), model.predict(x))


def test_the_absolute_error_finds_the_median():
    x, y = np.ones((5, 1)), [0, 1, 2, 3, 100]
    model = MLPRegressor("mae", (), learning_rate_init=0.02, max_iter=500, random_state=0)
    assert model.fit(x, y).predict(x)[0] == pytest.approx(2, abs=0.1)


def test_class_weights_act_as_sample_weights():
    x, y = problem(MLPClassifier())
    settings = {"max_iter": 5, "random_state": 0}
    by_class = MLPClassifier(class_weight={"a": 9}, **settings).fit(x, np.array(list("abc"))[y])
    by_row = MLPClassifier(**settings).fit(x, y, np.where(y == 0, 9, 1))
    assert_array_equal(parameters(by_class), parameters(by_row))
    assert not np.allclose(parameters(by_row), parameters(MLPClassifier(**settings).fit(x, y)))


def test_partial_fit_applies_the_weight_of_a_single_row():
    x, y = problem(MLPRegressor())
    moves = []
    for weight in 1, 3:
        model = MLPRegressor(solver="sgd", momentum=0, alpha=0, random_state=0).partial_fit(x, y)
        before = parameters(model)
        moves.append(parameters(model.partial_fit(x[:1], y[:1], [weight])) - before)
    assert_allclose(moves[1], 3 * moves[0], atol=1e-6)
    assert np.abs(moves[0]).max() > 1e-4


def test_dropout_acts_in_training_only():
    x, y = problem(MLPRegressor())
    plain, noisy = (MLPRegressor(dropout=p, max_iter=5, random_state=0).fit(x, y) for p in (0, 0.5))
    assert not np.allclose(parameters(plain), parameters(noisy))
    (first, second), (first_bias, second_bias) = noisy.coefs_, noisy.intercepts_
    expected = np.maximum(x @ first + first_bias, 0) @ second + second_bias
    assert_allclose(noisy.predict(x), expected[:, 0], atol=1e-5)


@pytest.mark.parametrize("kind", NETWORKS)
@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_early_stopping_keeps_the_best_weights_for_ones_own_validation_set(kind, solver, rng):
    x, y = problem(kind(), rows=200)
    y[:30] = rng.permutation(y[:30])  # something to overfit
    model = kind(solver=solver, early_stopping=True, learning_rate_init=0.02, random_state=0)
    model.fit(x[:100], y[:100], X_val=x[100:], y_val=y[100:])
    assert len(model.validation_scores_) == model.n_iter_ < 200
    assert model.t_ == 100 * model.n_iter_
    assert model.score(x[100:], y[100:]) == pytest.approx(max(model.validation_scores_))
    assert model.validation_scores_[-1] < model.best_validation_score_


@pytest.mark.parametrize("kind", NETWORKS)
def test_a_warm_start_equals_scikit_learns(kind):
    x, y = problem(kind())
    ours, theirs = (m.fit(x, y).fit(x, y) for m in twins(kind, warm_start=True, max_iter=3))
    assert_allclose(ours.loss_curve_, theirs.loss_curve_, rtol=1e-5)
    with pytest.raises(ValueError, match=r"sizes \[8, 7, 5, \d\], not \[8, 4, \d\]"):
        ours.set_params(hidden_layer_sizes=4).fit(x, y)


def test_weights_can_be_replaced_but_not_edited_in_vain():
    x, y = problem(MLPRegressor())
    model = MLPRegressor(max_iter=1).fit(x, y)
    with pytest.raises(ValueError, match="read-only"):
        model.coefs_[0][:] = 0
    model.coefs_ = [0 * weights for weights in model.coefs_]
    assert_allclose(model.predict(x), model.intercepts_[-1][0])


def test_a_single_class_is_always_the_answer():
    x, y = problem(MLPClassifier())
    model = MLPClassifier(random_state=0).partial_fit(100 * x, 0 * y + 7, classes=[7])
    assert_array_equal(model.predict(100 * x), 7)
    assert model.predict_proba(x).shape == (len(x), 1)


def test_a_part_of_the_data_may_have_no_weight():
    x, y = problem(MLPClassifier())
    model = MLPClassifier(class_weight={0: 0}, learning_rate_init=0.1, random_state=0)
    for rows in [y == 0] + 10 * [y >= 0]:
        model.partial_fit(x[rows], y[rows], classes=[0, 1, 2])
    assert set(model.predict(x)) == {1, 2}


@unconverged
def test_the_model_knows_the_columns_that_the_estimator_does():
    x, y = problem(MLPClassifier(), features=3)
    table = pd.DataFrame(x, columns=["a", "b", "c"])
    model = MLPClassifier(max_iter=3).fit(table, y).model_
    np.testing.assert_array_equal(model.predict(table[["c", "a", "b"]]), model.predict(x))


@unconverged
def test_early_stopping_does_not_undo_epochs_in_which_the_accuracy_was_flat(rng):
    x = rng.normal(size=(5000, 5))
    y = x[:, 0] + rng.normal(size=5000) > 2.9
    stopped = MLPClassifier(early_stopping=True, random_state=0)
    stopped.fit(x, y, X_val=x[:300], y_val=np.zeros(300, bool))
    assert stopped.validation_scores_[-1] == stopped.validation_scores_[-5] == 1
    plain = MLPClassifier(max_iter=stopped.n_iter_, random_state=0).fit(x, y)
    np.testing.assert_array_equal(parameters(stopped), parameters(plain))
