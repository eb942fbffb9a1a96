"""Runs any number of Hogwild workers on one core, as if each had a core of its own."""

import numpy as np
import pytest

from pynet.estimators import SGDClassifier, descent, linear
from pynet.estimators.team import TeamSizer


def take_turns(workers, pool):
    """All workers read before any writes, so each step misses those of all the others."""
    while workers := [worker for worker in workers if worker.read()]:
        for worker in workers:
            worker.write()


def simulate(workers, x, y, **settings):
    """Return a logistic regression that exactly so many workers have trained."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(descent, "run_together", take_turns)
        patch.setattr(linear.LinearEstimator, "_threads", lambda self: workers)
        patch.setattr(TeamSizer, "choose", lambda self: workers)
        return SGDClassifier(**settings).fit(x, y)


def objective(model, x, y):
    """Return the logistic loss of each class against the rest, plus the L2 penalty."""
    scores = model.decision_function(x).reshape(len(y), -1)
    signs = np.where(np.asarray(y)[:, None] == model.classes_[-scores.shape[1] :], 1, -1)
    loss = np.logaddexp(0, -signs * scores).sum(axis=1).mean()
    return loss + model.alpha / 2 * np.einsum("ij,ij", model.coef_, model.coef_)
