"""Decision boundaries and embeddings."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

import pynet
from pynet import layers, plot
from tests.plot.reading import axis_labels, legend, points, rendered_at

# The second class lies where x1 > 2 x0 + 1, which no flip or swap of the axes leaves alike.
X = np.array([[0, -3], [2, 1], [-2, 1], [0, 5]], float)
SECOND = np.array([0, 0, 1, 1])
PROBES = np.array([[-1, -1.6], [1, 2.4], [1.8, -3], [-1, -0.4], [1, 3.6], [-1.8, 5]])


def margin(x):
    return x[:, 1] - 2 * x[:, 0] - 1


def unit(activation, loss):
    model = pynet.Sequential([pynet.Input((2,)), layers.Dense(1, activation=activation)])
    model.set_weights([[[-2], [1]], [-1]])
    model.compile("sgd", loss)
    return model


def regions(ax, places):
    """Return the label of the points whose colour the background has a tint of, at each place."""
    inks = {one.get_label(): 1 - one.get_facecolor()[0, :3] for one in ax.collections[-2:]}
    shades = 1 - rendered_at(ax, places)
    return [
        next(name for name, ink in inks.items() if np.allclose(shade, ink / 4, atol=0.01))
        for shade in shades
    ]


CLASSIFIERS = {
    "sigmoid model": (lambda: unit("sigmoid", "binary_crossentropy"), [0, 1]),
    "hinge model": (lambda: unit("softsign", "hinge"), [-1, 1]),
    "model with text labels": (lambda: unit("sigmoid", "binary_crossentropy"), ["no", "yes"]),
    "booleans": (lambda: lambda x: margin(x) > 0, [0, 1]),
    "signs": (lambda: lambda x: np.where(margin(x) > 0, 1.0, -1.0), [-1, 1]),
    "text": (lambda: lambda x: np.where(margin(x) > 0, "up", "down"), ["down", "up"]),
    "labels from 1": (lambda: lambda x: 1 + (margin(x) > 0), [1, 2]),
    "margin": (lambda: margin, [3, 7]),
    "probability": (lambda: lambda x: expit(margin(x))[:, None], [0, 1]),
    "two scores": (lambda: lambda x: np.c_[-margin(x), margin(x)], [0, 1]),
}


@pytest.mark.parametrize(("make", "labels"), CLASSIFIERS.values(), ids=CLASSIFIERS)
def test_each_region_has_the_colour_of_its_class(make, labels):
    ax = plot.decision_boundary(make(), X, np.array(labels)[SECOND], resolution=100)
    first, second = names = list(map(str, labels))
    assert legend(ax) == names
    assert regions(ax, PROBES) == 3 * [first] + 3 * [second]
    assert_array_equal(points(ax)[second], X[2:])
    line = ax.collections[0].get_paths()[0].vertices
    assert np.abs(margin(line)).max() < 0.1


@pytest.mark.filterwarnings("error:X does not have valid feature names")
def test_an_estimator_gets_a_table_with_the_columns_that_it_was_fitted_on():
    table, labels = pd.DataFrame(X, columns=["width", "height"]), pd.Series(list("aabb"))
    estimator = LogisticRegression().fit(table, labels)
    ax = plot.decision_boundary(estimator, table, labels)
    assert axis_labels(ax) == ("width", "height")
    assert regions(ax, PROBES[[2, 5]]) == ["a", "b"]


@pytest.mark.parametrize("classifier", [margin, unit(None, "mse")])
def test_a_threshold_moves_the_boundary(classifier):
    ax = plot.decision_boundary(classifier, X, np.eye(2)[SECOND], threshold=2)
    assert_allclose(margin(ax.collections[0].get_paths()[0].vertices), 2, atol=0.05)


def test_a_class_without_points_is_in_the_legend_and_leaves_the_others_their_colours():
    ax = plot.decision_boundary(
        lambda x: np.where(x[:, 0] > 2.1, 0, 1 + (margin(x) > 0)), X, 1 + SECOND
    )
    assert legend(ax) == ["0", "1", "2"]
    assert regions(ax, PROBES) == list("111222")


def test_one_point_and_one_class_are_enough():
    ax = plot.decision_boundary(lambda x: np.zeros(len(x)), [[5, 5]])
    assert (ax.get_xlim(), legend(ax)) == ((4, 6), ["0"])


def test_an_embedding_shows_a_layer_or_a_branch_outside_the_model():
    inputs, shared = pynet.Input((2,)), layers.Dense(2, name="hidden")
    shared(pynet.Input((2,)))  # its first call belongs to no model
    hidden = shared(inputs)
    model = pynet.Model(inputs, layers.Dense(1)(hidden))
    expected = X @ shared.get_weights()[0]
    for place, factor in ("hidden", 1), (shared, 1), (1, 1), (3 * hidden, 3):
        ax = plot.embedding(model, place, X, SECOND)
        assert_allclose(points(ax)["1"], factor * expected[2:], atol=1e-5)
    assert axis_labels(plot.embedding(model, 1, X)) == ("hidden: unit 0", "hidden: unit 1")


def test_a_wide_layer_is_projected_on_its_principal_components(rng):
    model = pynet.Sequential([pynet.Input((4,)), layers.Dense(5, activation="tanh")])
    x = rng.normal(size=(30, 4))
    ax = plot.embedding(model, -1, x, np.zeros(30))
    expected = PCA(2).fit_transform(model.predict(x).astype(float))
    assert_allclose(np.abs(points(ax)["0"]), np.abs(expected), atol=1e-5)
    assert ax.get_xlabel().endswith("principal component 1")


@pytest.mark.parametrize(("rows", "units"), [(400, 300), (60, 2000), (3, 100)])
def test_very_wide_layers_have_the_same_components(rng, rows, units):
    model = pynet.Sequential([pynet.Input((6,)), layers.Dense(units, activation="relu")])
    x = rng.normal(size=(rows, 6))
    ax = plot.embedding(model, -1, x, np.zeros(rows))
    expected = PCA(2, svd_solver="full").fit_transform(model.predict(x).astype(float))
    assert_allclose(np.abs(points(ax)["0"]), np.abs(expected), atol=1e-5)


def test_many_classes_all_look_different():
    model = pynet.Sequential([pynet.Input((2,)), layers.Dense(2)])
    ax = plot.embedding(model, 0, np.ones((30, 2)), range(30))
    looks = {(*c.get_facecolor()[0], c.get_paths()[0].vertices.tobytes()) for c in ax.collections}
    assert len(looks) == 30


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.decision_boundary(margin, np.ones((4, 3))), r"\(rows, 2\), not \(4, 3\)"),
        (lambda: plot.decision_boundary(margin, [[0, 0], [1, np.nan]]), "row 1"),
        (lambda: plot.decision_boundary(margin, X, [0, 1]), "there are 4 rows"),
        (lambda: plot.decision_boundary(margin, X, [0, 1, np.nan, 1]), "NaN in row 2"),
        (lambda: plot.decision_boundary(np.sum, X), r"returned shape \(\)"),
        (lambda: plot.decision_boundary(lambda x: x * np.nan, X), "returned NaN"),
        (lambda: plot.decision_boundary(lambda x: x, X, threshold=0), "one score, not 2"),
        (lambda: plot.embedding(unit(None, "mse"), 0, X), "two units"),
        (lambda: plot.embedding(unit(None, "mse"), layers.Dense(2), X), "not in model.layers"),
        (lambda: plot.embedding(pynet.Sequential([layers.Dense(2)]), 0, X), "not connected"),
    ],
)
def test_bad_input_is_named(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()


def test_a_column_of_scores_for_each_label_adds_no_class():
    ax = plot.decision_boundary(lambda points: points, [[1, 0], [0, 1]], [2, 7], resolution=20)
    assert legend(ax) == ["2", "7"]
