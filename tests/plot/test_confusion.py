"""The confusion matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import confusion_matrix

from pynet import plot
from tests.plot.reading import axis_labels, texts

TRUE, PREDICTED = np.array([0, 0, 0, 1, 1, 2]), np.array([0, 1, 1, 1, 2, 2])
WORDS = np.array(["ant", "bee", "cat"])


def ticks(labels):
    return [label.get_text() for label in labels]


@pytest.mark.parametrize(
    ("true", "predicted", "names"),
    [
        (TRUE, PREDICTED, "012"),
        (TRUE.astype(float)[:, None], PREDICTED.tolist(), "012"),
        (np.eye(3)[TRUE], 0.1 + 0.7 * np.eye(3)[PREDICTED], "012"),
        (WORDS[TRUE], WORDS[PREDICTED].astype(object), WORDS),
        (WORDS[TRUE], PREDICTED, WORDS),
        (TRUE + 1, PREDICTED + 1, "123"),
    ],
)
def test_the_counts_are_scikit_learns(true, predicted, names):
    ax, expected = plot.confusion_matrix(true, predicted), confusion_matrix(TRUE, PREDICTED)
    assert_array_equal(ax.images[0].get_array(), expected)
    written = {text.get_position(): text.get_text() for text in ax.texts}
    assert written == {(x, y): str(count) for (y, x), count in np.ndenumerate(expected)}
    assert ticks(ax.get_xticklabels()) == ticks(ax.get_yticklabels()) == list(names)
    assert axis_labels(ax) == ("predicted class", "true class")


def test_shares_and_a_named_class_that_never_occurs():
    ax = plot.confusion_matrix(TRUE, PREDICTED, class_names="abcd", normalize=True)
    expected = confusion_matrix(TRUE, PREDICTED, labels=range(4), normalize="true")
    assert_allclose(ax.images[0].get_array(), expected)
    assert texts(ax)[:4] == ["0.33", "0.67", "0.00", "0.00"]
    assert ticks(ax.get_yticklabels()) == list("abcd")


def test_class_numbers_meet_signs():
    ax = plot.confusion_matrix([-1, -1, 1], [0, 1, 1])
    assert_array_equal(ax.images[0].get_array(), [[1, 1], [0, 1]])


@pytest.mark.parametrize(
    ("true", "predicted", "names", "message"),
    [
        ([0, 1], [0.2, 0.9], None, "predict_classes"),
        ([0, 1], [0], None, "there are 2 rows"),
        ([0, 1], ["a", "b"], None, "one is text"),
        ([], [], None, "no rows"),
        (TRUE, PREDICTED, ["a", "b"], r"2 class_names for classes \[0, 1, 2\]"),
    ],
)
def test_bad_input_is_named(true, predicted, names, message):
    with pytest.raises(ValueError, match=message):
        plot.confusion_matrix(true, predicted, class_names=names)


def test_a_column_of_scores_for_each_label_stands_for_that_label():
    ax = plot.confusion_matrix([1, 2, 2], [[0.9, 0.1], [0.2, 0.8], [0.6, 0.4]])
    assert ax.images[0].get_array().tolist() == [[1, 0], [1, 1]]
