"""Results on real text: WordNet's glosses, where they are installed."""

import pytest

from examples.text_classification import DEFAULT_FOLDER, SETTINGS, load_tasks
from pynet.estimators import SGDClassifier
from tests.estimators.simulation import objective, simulate


@pytest.mark.skipif(not DEFAULT_FOLDER.exists(), reason="needs Debian's wordnet-base")
def test_one_worker_or_many_tell_nouns_from_the_rest():
    x, x_test, y, y_test = load_tasks(DEFAULT_FOLDER)["noun or not"]
    one = SGDClassifier(**SETTINGS).fit(x, y)
    assert one.score(x_test, y_test) > 0.91  # scikit-learn's is 0.912
    for workers in 2, 8, 16:
        many = simulate(workers, x, y, **SETTINGS)
        assert objective(many, x, y) == pytest.approx(objective(one, x, y), rel=0.02)
