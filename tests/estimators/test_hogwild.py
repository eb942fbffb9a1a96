"""Many workers learn what one does, and there are only as many as pay."""

from collections import Counter

import numpy as np
import pytest

from pynet.estimators import SGDClassifier, descent
from pynet.estimators.team import TRIAL_SHARE, TeamSizer
from tests.estimators.common import made_up_text, problem
from tests.estimators.simulation import objective, simulate

SETTINGS = {"loss": "log_loss", "alpha": 1e-5, "max_iter": 5, "tol": None, "random_state": 0}


@pytest.fixture(scope="module")
def text():
    return made_up_text()


@pytest.fixture
def team_sizes(monkeypatch, set_threads):
    """Allow four threads, and give the test the number that ran each stretch."""
    sizes, run_together = [], descent.run_together

    def record(workers, pool):
        sizes.append(len(workers))
        run_together(workers, pool)

    set_threads(4)
    monkeypatch.setattr(descent, "run_together", record)
    return sizes


@pytest.mark.parametrize("workers", [2, 8, 16, 64])
def test_simulated_workers_reach_the_loss_of_one(text, workers):
    one, many = SGDClassifier(**SETTINGS).fit(*text), simulate(workers, *text, **SETTINGS)
    assert not np.array_equal(many.coef_, one.coef_)
    assert objective(many, *text) == pytest.approx(objective(one, *text), rel=0.02)


@pytest.mark.parametrize("extra", [{}, {"penalty": "elasticnet"}])
def test_threads_reach_the_loss_of_one(text, team_sizes, extra):
    one = SGDClassifier(n_jobs=4, **SETTINGS, **extra).fit(*text)
    assert set(team_sizes) == {1}
    many = SGDClassifier(hogwild=True, **SETTINGS, **extra)
    # A thread that loses its core changes the order of the last steps, as another seed would.
    typical = np.median([objective(many.fit(*text), *text) for _ in range(7)])
    assert typical == pytest.approx(objective(one, *text), rel=0.02)
    assert set(team_sizes) == {1, 2, 4}


@pytest.mark.parametrize(("n_jobs", "most"), [(1, 1), (3, 3), (-1, 4), (-3, 2), (100, 4)])
def test_n_jobs_limits_the_threads(text, team_sizes, n_jobs, most):
    SGDClassifier(hogwild=True, n_jobs=n_jobs, **SETTINGS).fit(*text)
    assert max(team_sizes) == most


def test_dense_rows_get_one_thread(team_sizes):
    SGDClassifier(hogwild=True, **SETTINGS).fit(*problem(SGDClassifier()))
    assert set(team_sizes) == {1}


def test_an_average_gets_one_thread(text, team_sizes):
    SGDClassifier(hogwild=True, average=True, **SETTINGS).fit(*text)
    assert set(team_sizes) == {1}


def test_the_team_follows_the_quickest_size_as_that_changes():
    sizer = TeamSizer(4)
    for costs in {1: 4, 2: 2, 4: 1}, {1: 4, 2: 6, 4: 9}, {1: 4, 2: 2.5, 4: 3}:
        chosen = Counter()
        for _ in range(300):
            size = sizer.choose()
            chosen[size] += 1 if sizer.is_proven(size) else TRIAL_SHARE
            sizer.record(size, costs[size])
        spent = sum(costs[size] * count for size, count in chosen.items())
        assert spent < 1.1 * chosen.total() * min(costs.values())


@pytest.mark.parametrize("slow", [0, 20])
def test_one_slow_stretch_does_not_end_the_team(slow):
    sizer, chosen = TeamSizer(2), []
    for stretch in range(60):
        chosen.append(sizer.choose())
        sizer.record(chosen[-1], 100 if stretch == slow else 1 / chosen[-1])
    assert chosen.count(2) > 50
