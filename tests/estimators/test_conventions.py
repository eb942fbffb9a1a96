"""All five estimators behave as scikit-learn's do."""

import inspect
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import linear_model, neural_network
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import pynet
from pynet.estimators import MLPClassifier, Perceptron, SGDClassifier
from tests.estimators.common import ALL, LINEAR, parameters, partial_fit, problem, unconverged

pytestmark = unconverged
each_estimator = pytest.mark.parametrize("kind", ALL)
each_classifier = pytest.mark.parametrize("kind", [Perceptron, SGDClassifier, MLPClassifier])


def namesake(kind):
    return getattr(linear_model if kind in LINEAR else neural_network, kind.__name__)


@each_estimator
def test_scikit_learns_checks_pass(kind):
    excused = {
        f"check_sample_weight_equivalence_on_{form}_data": "a weight is one step, repeats are many"
        for form in ("dense", "sparse")
    }
    check_estimator(kind(), expected_failed_checks=excused, on_skip=None)


@each_estimator
def test_parameters_have_scikit_learns_names_and_defaults(kind):
    ours, theirs = (inspect.signature(x).parameters for x in (kind, namesake(kind)))
    for name, parameter in theirs.items():
        assert (ours[name].default, ours[name].kind) == (parameter.default, parameter.kind), name


@each_estimator
def test_fitted_attributes_have_scikit_learns_names_and_shapes(kind):
    x, y = problem(kind())
    ours, theirs = (make(max_iter=3).fit(x, y) for make in (kind, namesake(kind)))
    for name, value in vars(theirs).items():
        if name in ("coefs_", "intercepts_"):
            assert [w.shape for w in getattr(ours, name)] == [w.shape for w in value]
        elif name.endswith("_") and not name.startswith("_"):
            assert np.shape(getattr(ours, name)) == np.shape(value), name


def test_a_grid_search_over_a_pipeline_runs_in_two_processes():
    for kind in ALL:
        x, y = problem(kind(), classes=2)
        pipeline = make_pipeline(StandardScaler(), kind(random_state=0))
        grid = {f"{kind.__name__.lower()}__max_iter": [1, 200]}
        searches = [GridSearchCV(pipeline, grid, cv=2, n_jobs=n).fit(x, y) for n in (1, 2)]
        assert_array_equal(*(search.cv_results_["mean_test_score"] for search in searches))
        assert searches[1].best_score_ > 0.8


@each_classifier
@pytest.mark.parametrize("names", [["a", "b", "c"], [-5, 7, 1000], [1.0, 2.0, 3.0], [False, True]])
def test_any_labels_give_the_same_model(kind, names):
    x, codes = problem(kind(), classes=len(names))
    frame = pd.DataFrame(x, index=np.arange(len(x))[::-1]).add_prefix("column")
    labels = pd.Series(np.array(names)[codes])
    named = kind(random_state=0, max_iter=5).fit(frame, labels)
    plain = kind(random_state=0, max_iter=5).fit(x, codes)
    assert_array_equal(named.predict(frame), np.array(names)[plain.predict(x)])
    with pytest.raises(ValueError, match="feature names should match"):
        named.predict(frame.iloc[:, ::-1])


@each_estimator
def test_sparse_and_dense_copies_give_the_same_model(kind):
    x, y = problem(kind(), density=0.3)
    models = [
        kind(random_state=0, max_iter=5).fit(form(x), y) for form in (np.array, sparse.csc_array)
    ]
    assert_allclose(*map(parameters, models), atol=0 if kind in LINEAR else 1e-6)
    assert_allclose(models[0].predict(x), models[1].predict(sparse.csr_array(x)), atol=1e-5)


@each_estimator
def test_random_state_alone_fixes_the_result(kind, monkeypatch):
    monkeypatch.setattr(pynet.random, "_seeds", [])
    x, y = problem(kind())
    extra = {} if kind in LINEAR else {"dropout": 0.2, "batch_size": 16}

    def fit(state):
        return parameters(kind(random_state=state, max_iter=3, **extra).fit(x, y))

    first = fit(0)
    pynet.random.reseed(1)
    next_seed = pynet.random.new_seed()
    pynet.random.reseed(1)
    assert_array_equal(fit(0), first)
    assert not np.array_equal(fit(1), first)
    assert pynet.random.new_seed() == next_seed


@each_estimator
def test_a_pickled_copy_goes_on_as_the_original_does(kind):
    x, y = problem(kind())
    model = partial_fit(kind(random_state=0), x, y)
    before, copy = parameters(model), pickle.loads(pickle.dumps(model))
    assert_array_equal(parameters(copy.partial_fit(x, y)), parameters(model.partial_fit(x, y)))
    assert not np.array_equal(parameters(model), before)


@each_estimator
def test_partial_fits_add_up_to_a_fit(kind):
    x, y = problem(kind())
    whole = kind(random_state=0, shuffle=False, max_iter=3).fit(x, y)
    parts = clone(whole)
    for _ in range(3):
        partial_fit(parts, x, y)
    assert_allclose(parameters(parts), parameters(whole), rtol=1e-9)
    assert parts.t_ == whole.t_


@each_classifier
def test_warm_start_refuses_other_classes_and_keeps_the_model(kind):
    x, y = problem(kind())
    model = kind(warm_start=True, max_iter=2).fit(x, y)
    before = model.predict(x)
    with pytest.raises(ValueError, match=r"classes are \[1 2 3\]"):
        model.fit(x, y + 1)
    with pytest.raises(ValueError, match=r"label 3 at row \d+ is not among"):
        model.partial_fit(x, y + 1)
    assert_array_equal(model.predict(x), before)


@each_estimator
@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_array])
@pytest.mark.parametrize(
    ("part", "value"), [("indices", -1), ("indices", 10**8), ("indptr", 10**8), ("indptr", -1)]
)
def test_indices_that_point_outside_are_refused(kind, form, part, value):
    x, y = problem(kind(), density=0.5)
    model, broken = kind(max_iter=1).fit(x, y), form(x)
    getattr(broken, part)[3] = value
    for call in model.fit, model.partial_fit, lambda x, y: model.predict(x):
        with pytest.raises(ValueError, match="not a valid sparse matrix"):
            call(broken, y)


@each_estimator
@pytest.mark.parametrize(
    ("name", "value"), [("alpha", -1), ("max_iter", 0), ("tol", "low"), ("shuffle", "no")]
)
def test_a_bad_parameter_is_named(kind, name, value):
    with pytest.raises(ValueError, match=name):
        kind(**{name: value}).fit(*problem(kind()))


def test_scikit_learn_is_imported_on_first_use_and_named_if_missing():
    script = (
        "import sys; sys.modules['sklearn'] = None; import pynet; print('in'); pynet.estimators"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "in\n"
    assert "pip install scikit-learn" in result.stderr
