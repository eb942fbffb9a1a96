import functools

import numpy as np
import pytest
from scipy import sparse
from sklearn import linear_model, neural_network
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

from examples.text_classification import DEFAULT_FOLDER, SETTINGS, load_tasks
from pynet import estimators
from tests.estimators.simulation import objective, simulate

LINEAR = {
    "pynet": functools.partial(estimators.SGDClassifier, hogwild=True, n_jobs=2),
    "one thread": estimators.SGDClassifier,
    "sklearn": functools.partial(linear_model.SGDClassifier, n_jobs=2),
}
NETWORKS = {"pynet": estimators.MLPClassifier, "sklearn": neural_network.MLPClassifier}
VOCABULARIES = {"256 features": 2**8, "16,777,216 features": 2**24}
DENSE = {
    "regression": ("SGDRegressor", 0, {"learning_rate": "constant"}),
    "2 classes": ("SGDClassifier", 2, {}),
    "7 classes": ("SGDClassifier", 7, {}),
    "2 classes, L1": ("SGDClassifier", 2, {"penalty": "l1"}),
    "2 classes, averaged": ("SGDClassifier", 2, {"average": True}),
}
LEAST_ACCURACY = {"noun or not": 0.907, "category": 0.739}  # half a point below scikit-learn's


@pytest.fixture(scope="module")
def wordnet():
    if not DEFAULT_FOLDER.exists():
        pytest.skip(f"WordNet is not in {DEFAULT_FOLDER}")
    return load_tasks(DEFAULT_FOLDER)


@pytest.fixture
def note(capsys, case, contender):
    """Give a function that prints a figure other than a time."""

    def note(text):
        with capsys.disabled():
            print(f"\n{case}, {contender}: {text}", end=" ")

    return note


@pytest.mark.parametrize("contender", LINEAR)
@pytest.mark.parametrize("case", LEAST_ACCURACY)
def test_text(measure, note, wordnet, case, contender):
    """A whole fit of SGDClassifier on WordNet's glosses, on two threads."""
    x, x_test, y, y_test = wordnet[case]
    model, labels = LINEAR[contender](**SETTINGS), np.array(y)
    accuracy = measure(lambda: model.fit(x, labels)).score(x_test, y_test)
    note(f"accuracy {accuracy:.2%}")
    assert accuracy > LEAST_ACCURACY[case]


@pytest.mark.parametrize("contender", ["pynet"])
@pytest.mark.parametrize("case", LEAST_ACCURACY)
def test_simulated_workers(note, wordnet, case, contender):
    x, _, y, _ = wordnet[case]
    one = objective(estimators.SGDClassifier(**SETTINGS).fit(x, y), x, y)
    for workers in 2, 8, 16, 64:
        change = objective(simulate(workers, x, y, **SETTINGS), x, y) / one - 1
        note(f"the loss of {workers} workers differs from one's by {change:+.3%}")
        assert abs(change) < 0.02


@pytest.mark.parametrize("contender", ["pynet", "one thread"])
@pytest.mark.parametrize("case", VOCABULARIES)
def test_collisions(measure, case, contender):
    """A whole fit of SGDClassifier on rows of 40 features, drawn evenly from so many."""
    rng, rows, size, features = np.random.default_rng(0), 100_000, 40, VOCABULARIES[case]
    columns = rng.integers(features, size=rows * size, dtype=np.int32)
    starts = np.arange(rows + 1, dtype=np.int32) * size
    x = sparse.csr_array((np.full(rows * size, size**-0.5), columns, starts), (rows, features))
    x.sum_duplicates()
    y = x @ rng.normal(size=features) > 0
    model = LINEAR[contender](**SETTINGS)
    assert measure(lambda: model.fit(x, y)).score(x, y) > 0.9


@pytest.mark.parametrize("contender", ["pynet", "sklearn"])
@pytest.mark.parametrize("shape", ["200x10", "20000x60", "3000x700"])
@pytest.mark.parametrize("case", DENSE)
def test_dense(measure, case, shape, contender):
    """Ten epochs of a linear model on dense rows, on one thread."""
    name, classes, settings = DENSE[case]
    x = np.random.default_rng(0).normal(size=tuple(map(int, shape.split("x"))))
    y = x[:, :classes].argmax(axis=1) if classes else x[:, 0]
    kind = getattr(estimators if contender == "pynet" else linear_model, name)
    model = kind(max_iter=10, tol=None, eta0=1e-3, random_state=0, **settings)
    assert measure(lambda: model.fit(x, y)).score(x, y) > 0.3


@pytest.mark.parametrize("contender", ["pynet", "sklearn"])
@pytest.mark.parametrize("case", ["scaled digits"])
def test_defaults(measure, note, case, contender):
    """A whole fit of SGDClassifier with its defaults: the mean over ten seeds."""
    x, y = load_digits(return_X_y=True)
    x, x_test, y, y_test = train_test_split(scale(x), y, random_state=0)
    kind = (estimators if contender == "pynet" else linear_model).SGDClassifier
    models = [kind(random_state=seed) for seed in range(10)]
    measure(lambda: [model.fit(x, y) for model in models], len(models))
    accuracy = np.mean([model.score(x_test, y_test) for model in models])
    note(f"accuracy {accuracy:.2%}")
    assert accuracy > 0.935


@pytest.mark.parametrize("contender", NETWORKS)
@pytest.mark.parametrize("case", ["digits"])
def test_network(measure, note, case, contender):
    """A whole fit of MLPClassifier with its defaults: the mean over five seeds."""
    x, x_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
    models = [NETWORKS[contender](random_state=seed) for seed in range(5)]
    measure(lambda: [model.fit(x, y) for model in models], len(models))
    accuracy = np.mean([model.score(x_test, y_test) for model in models])
    note(f"accuracy {accuracy:.2%}, {np.mean([model.n_iter_ for model in models]):.0f} epochs")
    assert accuracy > 0.965
