"""The linear models take the right steps."""

import _thread
import threading
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats
from sklearn import linear_model
from sklearn.exceptions import ConvergenceWarning

from pynet.estimators import Perceptron, SGDClassifier, SGDRegressor, _loop, descent
from tests.estimators.common import made_up_text, parameters, partial_fit, problem

# With no zeros and steps too short to overshoot, scikit-learn's dense loop is the same algorithm.
IN_ORDER = {"shuffle": False, "tol": None, "max_iter": 3}
VARIANTS = [
    *({"loss": loss} for loss in _loop.LOSSES if loss != "perceptron"),
    *({"penalty": penalty} for penalty in ("l1", "elasticnet", None)),
    {"learning_rate": "invscaling"},
    {"learning_rate": "optimal", "alpha": 1e-4, "loss": "huber"},
    {"learning_rate": "optimal", "alpha": 1.0, "loss": "huber"},
    {"alpha": 30.0},  # the scale is folded many times
    {"fit_intercept": False},
    {"average": True},
    {"average": 200},
    {"class_weight": "balanced"},
    {"class_weight": {0: 0.2, 1: 1.5}},
]
CASES = [(SGDClassifier, classes, variant) for variant in VARIANTS for classes in (2, 3)] + [
    (SGDRegressor, 1, variant)
    for variant in VARIANTS
    if variant.get("loss", "huber") in SGDRegressor._losses and "class_weight" not in variant
]


@pytest.mark.parametrize(("kind", "classes", "variant"), CASES, ids=str)
def test_steps_equal_scikit_learns(kind, classes, variant, rng):
    x, y = problem(kind(), classes)
    weights = rng.random(len(y))
    settings = IN_ORDER | {"learning_rate": "constant", "eta0": 0.005, "alpha": 0.02} | variant
    ours = kind(**settings).fit(x, y, sample_weight=weights)
    theirs = getattr(linear_model, kind.__name__)(**settings).fit(x, y, sample_weight=weights)
    assert_allclose(parameters(ours), parameters(theirs), rtol=1e-7, atol=1e-9)
    if hasattr(theirs, "predict_proba"):
        assert_allclose(ours.predict_proba(x), theirs.predict_proba(x), atol=1e-7)


@pytest.mark.parametrize("classes", [2, 4, 7, 9])
@pytest.mark.parametrize("features", [7, 16, 19])
@pytest.mark.parametrize("extra", [{}, {"penalty": "l1"}, {"average": True}], ids=str)
def test_any_number_of_classes_and_features(classes, features, extra):
    x, y = problem(SGDClassifier(), classes, features=features)
    settings = IN_ORDER | {"learning_rate": "constant", "eta0": 0.005, "alpha": 0.02} | extra
    ours, theirs = (
        kind(**settings).fit(x, y) for kind in (SGDClassifier, linear_model.SGDClassifier)
    )
    assert_allclose(parameters(ours), parameters(theirs), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("random_start", [False, True])
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_the_perceptron_follows_the_classical_rule(random_start, form, rng):
    x = rng.uniform(-3, 3, (100, 2)) * (rng.random((100, 2)) < 0.9)
    y = np.where(x[:, 1] >= x[:, 0], 1, -1)
    w = rng.normal(size=3) * random_start
    model = Perceptron(eta0=2, shuffle=False, max_iter=1, tol=None)
    model.fit(form(x), y, coef_init=w[:2], intercept_init=w[2])
    for _ in range(5):
        for row, label in zip(np.c_[x, np.ones(100)], y, strict=True):
            w -= (np.sign(row @ w) - label) * row
        assert_allclose(parameters(model), w, atol=1e-12)
        model.partial_fit(form(x), y)


def untidy(x):
    """Return x with 64-bit indices, in reverse order, every zero stored and each entry halved."""
    rows, features = x.shape
    matrix = sparse.csr_array(x.shape, dtype=x.dtype)
    matrix.data = np.tile(x[:, ::-1] / 2, 2).ravel()
    matrix.indices = np.tile(np.arange(features)[::-1], 2 * rows)
    matrix.indptr = np.arange(rows + 1) * 2 * features
    return matrix


@pytest.mark.parametrize("classes", [2, 3, 9])
@pytest.mark.parametrize("extra", [{}, {"penalty": "elasticnet", "average": 50}])
def test_no_bit_depends_on_storage_or_stretches(classes, extra, dtype, monkeypatch):
    x, y = problem(SGDClassifier(), classes, features=19, density=0.3)
    x = x.astype(dtype)

    def fit(data):
        model = SGDClassifier("log_loss", alpha=0.01, max_iter=4, tol=None, random_state=0, **extra)
        return parameters(model.fit(data, y))

    expected, messy = fit(x), untidy(x)
    assert expected.dtype == dtype
    assert_allclose(expected, fit(x.astype("float64")), atol=1e-4)
    for data in sparse.csr_matrix(x), messy, np.asfortranarray(x):
        assert_array_equal(fit(data), expected)
    assert_array_equal(messy.indices, untidy(x).indices)
    monkeypatch.setattr(descent, "_STRETCH_WORK", 100)
    assert_array_equal(fit(x), expected)


@pytest.mark.parametrize("rows", [6, 60])  # few entries to a column, and many
def test_unsorted_rows_train_as_sorted_ones_and_stay_as_they_were(rows):
    x, y = problem(SGDRegressor(), rows=rows, features=19, density=0.3)
    messy, model = untidy(x), SGDRegressor(**IN_ORDER)
    assert_array_equal(parameters(model.fit(messy, y)), parameters(model.fit(x, y)))
    assert_array_equal(messy.indices, untidy(x).indices)


@pytest.mark.parametrize("extra", [{}, {"alpha": 30.0}, {"alpha": 1e3}])
def test_the_average_is_the_mean_of_the_steps(extra):
    x, y = problem(SGDRegressor(), rows=60)
    settings = {"shuffle": False, "learning_rate": "constant"} | extra
    plain, averaged = SGDRegressor(**settings), SGDRegressor(average=11, **settings)
    steps = [parameters(plain.partial_fit(x[[i]], y[[i]])) for i in range(60)]
    for part in slice(0, 5), slice(5, 30), slice(30, 60):
        averaged.partial_fit(x[part], y[part])
    assert_allclose(parameters(averaged), np.mean(steps[10:], axis=0), atol=1e-9)


def test_a_lazy_l1_penalty_reaches_the_lasso():
    x, y = problem(SGDRegressor(), rows=500, features=40, density=0.1)
    ours = SGDRegressor(penalty="l1", alpha=0.05, max_iter=300, tol=None, random_state=0)
    ours.fit(sparse.csr_array(x), y)
    exact = linear_model.Lasso(alpha=0.05).fit(x, y)
    assert_allclose(parameters(ours), parameters(exact), atol=0.03)
    assert (ours.coef_ == 0).sum() >= 0.8 * (exact.coef_ == 0).sum() > 0


def test_large_inputs_do_not_make_a_squared_loss_diverge():
    x, y = problem(SGDRegressor())
    assert SGDRegressor(random_state=0).fit(1000 * x, y - 1).score(1000 * x, y - 1) > 0.9


@pytest.mark.parametrize(("weight", "removed"), [(0.2, 0.05), (1, 0.25), (3, 0.75), (7, 1)])
def test_too_high_a_rate_removes_a_quarter_of_an_average_rows_error(weight, removed):
    x, y = np.diag(np.full(8, 100.0)), np.ones(8)
    weights = np.r_[weight, np.full(7, (8 - weight) / 7)]
    model = SGDRegressor(penalty=None, fit_intercept=False).partial_fit(x, y, weights)
    assert model.predict(x)[0] == pytest.approx(removed)


@pytest.mark.parametrize("kind", [SGDClassifier, SGDRegressor])
def test_the_scale_of_the_weights_does_not_decide_when_to_stop(kind):
    x, y = problem(kind())
    settings = {"penalty": None, "learning_rate": "constant", "random_state": 0}
    plain = kind(eta0=0.001, **settings).fit(x, y)
    light = kind(eta0=0.001 * 128, **settings).fit(x, y, sample_weight=1 / 128)
    assert light.n_iter_ == plain.n_iter_ > 10
    assert_allclose(parameters(light), parameters(plain))


def test_a_penalized_perceptron_learns_text_as_well_as_scikit_learns():
    x, y = made_up_text(rows=4000, features=2**12)
    ours, theirs = (
        np.mean([kind(penalty="l2", random_state=seed).fit(x, y).score(x, y) for seed in range(10)])
        for kind in (Perceptron, linear_model.Perceptron)
    )
    assert ours > theirs - 0.02


def test_an_l1_penalty_does_not_prolong_training_on_word_counts():
    x, y = made_up_text(rows=2000, features=2**12)
    x.data[:] = 1
    ours, theirs = (
        np.mean([kind(penalty="l1", random_state=seed).fit(x, y).n_iter_ for seed in range(5)])
        for kind in (SGDClassifier, linear_model.SGDClassifier)
    )
    assert ours < 1.5 * theirs


def test_an_infinite_rate_is_reported_as_divergence():
    with pytest.raises(FloatingPointError, match="diverged"):
        SGDClassifier(penalty=None, alpha=1e30).fit(*problem(SGDClassifier()))


def test_max_iter_may_be_the_largest_of_its_type():
    model = SGDRegressor(max_iter=np.uint8(255), tol=None).fit(*problem(SGDRegressor()))
    assert model.n_iter_ == 255


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")  # from scikit-learn's own checks
def test_overflow_is_an_error_that_keeps_the_model():
    x, y = problem(SGDClassifier())
    model = SGDClassifier(random_state=0).fit(x, y)
    before = parameters(model)
    with pytest.raises(FloatingPointError, match="diverged in epoch 1"):
        model.partial_fit(np.sign(x) * 1e308, y)
    assert_array_equal(parameters(model), before)


@pytest.mark.parametrize("kind", [Perceptron, SGDClassifier, SGDRegressor])
@pytest.mark.parametrize("early_stopping", [False, True])
def test_training_stops_on_a_plateau(kind, early_stopping):
    x, y = problem(kind(), classes=2, rows=1000)
    model = kind(early_stopping=early_stopping, random_state=0).fit(x, y)
    assert 5 < model.n_iter_ < 100
    assert model.t_ == 1 + model.n_iter_ * (900 if early_stopping else 1000)
    assert model.score(x, y) > 0.9
    with pytest.warns(ConvergenceWarning, match="max_iter=2") as caught:
        model.set_params(max_iter=2).fit(x, y)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("classes", [3, 7])
@pytest.mark.parametrize("extra", [{}, {"loss": "log_loss"}, {"average": True}], ids=str)
def test_each_class_stops_where_scikit_learns_does(classes, extra):
    x, y = problem(SGDClassifier(), classes)
    settings = {"shuffle": False, "penalty": None, "learning_rate": "constant", "eta0": 0.01}
    ours, theirs = (
        kind(**settings | extra).fit(x, y) for kind in (SGDClassifier, linear_model.SGDClassifier)
    )
    assert ours.n_iter_ == theirs.n_iter_
    assert_allclose(parameters(ours), parameters(theirs), rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize(
    "extra",
    [
        {},
        {"penalty": "l1"},
        {"penalty": "elasticnet", "average": True},
        {"average": 6000},  # some classes have finished by then
        {"learning_rate": "constant", "eta0": 0.02, "alpha": 0.1, "tol": 1e-7, "average": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
def test_a_class_that_has_stopped_stays_as_if_trained_alone(extra, form):
    x, y = problem(SGDClassifier(), classes=6, density=0.7)
    settings = {"alpha": 0.003, "random_state": 0} | extra
    together = SGDClassifier(**settings).fit(form(x), y)
    alone = [SGDClassifier(**settings).fit(x, y == label) for label in together.classes_]
    epochs = [model.n_iter_ for model in alone]
    assert together.n_iter_ == max(epochs) > min(epochs)
    assert_allclose(together.coef_, np.vstack([model.coef_ for model in alone]), atol=1e-9)
    assert_allclose(together.intercept_, [model.intercept_[0] for model in alone], atol=1e-9)


def test_an_adaptive_rate_serves_every_class():
    x, y = problem(SGDClassifier(), classes=4)
    settings = {"learning_rate": "adaptive", "eta0": 0.1, "alpha": 0.01}
    model = SGDClassifier("log_loss", random_state=0, **settings).fit(x, y)
    for label, coef in zip(model.classes_, model.coef_, strict=True):
        exact = linear_model.LogisticRegression(C=1 / (0.01 * len(y)), tol=1e-8).fit(x, y == label)
        # scikit-learn's own descent ends 0.03 to 0.05 away, and a constant rate more than 0.1.
        assert_allclose(coef, exact.coef_[0], atol=0.05)


def test_an_adaptive_rate_reaches_least_squares():
    x, y = problem(SGDRegressor())
    model = SGDRegressor(learning_rate="adaptive", penalty=None, random_state=0).fit(x, y)
    assert_allclose(parameters(model), np.linalg.lstsq(np.c_[x, np.ones(len(y))], y)[0], atol=5e-3)


def test_a_warm_start_goes_on_from_the_coefficients():
    x, y = problem(SGDClassifier())
    settings = IN_ORDER | {"learning_rate": "constant"}
    twice = SGDClassifier(warm_start=True, **settings).fit(x, y).sparsify().fit(x, y)
    once = SGDClassifier(**settings | {"max_iter": 6}).fit(x, y)
    assert_allclose(parameters(twice), parameters(once))
    with pytest.raises(ValueError, match=r"shape \(3, 8\), but this data needs \(3, 4\)"):
        SGDClassifier().fit(x[:, :4], y, coef_init=once.coef_)
    with pytest.raises(ValueError, match="X has 4 features"):
        twice.fit(x[:, :4], y)


def test_ctrl_c_ends_a_fit_and_keeps_the_model():
    x, y = problem(SGDClassifier(), rows=5000)
    model = partial_fit(SGDClassifier(tol=None, max_iter=10**9), x, y)
    before = parameters(model)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main).start()
        model.fit(x, y)
    assert_array_equal(parameters(model), before)


def test_every_order_of_rows_is_equally_likely(rng):
    counts = Counter()
    for seed in rng.integers(1 << 63, size=12_000):
        _loop.shuffle(order := np.arange(4), int(seed))
        counts[tuple(order)] += 1
    assert len(counts) == 24
    assert stats.chisquare(list(counts.values())).pvalue > 0.01


@pytest.mark.parametrize("kind", [Perceptron, SGDClassifier, SGDRegressor])
def test_a_warm_start_refuses_columns_in_another_order(kind):
    x, y = problem(kind(), features=2)
    table = pd.DataFrame(x, columns=["a", "b"])
    model = kind(warm_start=True, tol=None, max_iter=2).fit(table, y)
    with pytest.raises(ValueError, match="same order"):
        model.fit(table[["b", "a"]], y)
