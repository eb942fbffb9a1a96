"""Users' own steps. `python -m bench.own_steps` times the same cases in turns."""

from dataclasses import replace

import numpy as np
import pytest

from bench.own_steps.cases import CASES
from bench.own_steps.contenders import OURS, PEERS
from bench.own_steps.default_step import NETWORKS, Classifier, written_out
from bench.own_steps.in_jax import Jax
from bench.own_steps.in_torch import Torch
from bench.own_steps.timing import fastest, steps_within


def best_peer(name):
    return lambda case: fastest(PEERS[name](case), case.steps)


def time_steps(measure, make, case):
    contender = make(case)
    steps = steps_within(0.05, contender, case.steps)
    assert np.isfinite(measure(lambda: contender.run(steps), steps))


@pytest.mark.parametrize("contender", ["pynet", *PEERS])
@pytest.mark.parametrize("case", CASES)
def test_own_step(measure, case, contender):
    """A user's train_step in fit, with Adam."""
    time_steps(
        measure, OURS["fit"] if contender == "pynet" else best_peer(contender), CASES[case]()
    )


@pytest.mark.parametrize("contender", ["pynet", "torch"])
@pytest.mark.parametrize("way", ["function", "undecorated"])
@pytest.mark.parametrize("case", CASES)
def test_own_loop(measure, case, way, contender):
    """A user's step, called from a Python loop."""
    time_steps(measure, OURS[way] if contender == "pynet" else best_peer(contender), CASES[case]())


@pytest.mark.parametrize("contender", ["pynet", "built in"])
@pytest.mark.parametrize("case", NETWORKS)
def test_written_out(measure, case, contender):
    """The default step as a user writes it out, beside the built-in one."""
    time_steps(measure, written_out if contender == "pynet" else Classifier, NETWORKS[case]())


@pytest.mark.parametrize("contender", ["fit", "undecorated", *PEERS])
@pytest.mark.parametrize("case", CASES)
def test_contenders_do_the_same_arithmetic(case, contender):
    def losses(make):
        trainer = make(replace(CASES[case](), fixed_noise=True))
        return [trainer.run(1) for _ in range(3)]

    found = losses((OURS | {"torch": Torch, "jax": Jax})[contender])
    expected = losses(OURS["function"])
    # Adam's first updates magnify rounding in small gradients, and PyTorch's epsilon is its own.
    assert found[0] == pytest.approx(expected[0], rel=1e-3)
    assert found == pytest.approx(expected, rel=2e-2)
