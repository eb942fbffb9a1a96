"""Odd arrays give what their clean copies give, or a clear error that changes no weight."""

from pathlib import Path

import pytest
import sklearn
from hypothesis import given, settings

from tests.robustness.entry_points import ESTIMATORS, FUNCTIONS, GRAPHS, MODELS, PARTS
from tests.robustness.odd_arrays import PACKAGE, check, odd_arrays
from tests.robustness.plot_entry_points import PLOTS


def throw(name, entry, examples, owners=(PACKAGE,)):
    @settings(max_examples=examples, derandomize=True, deadline=None, database=None)
    @given(odd_arrays(name, entry.shapes))
    def attempt(arrays):
        check(entry, arrays, owners)

    attempt()


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_of_arrays(name):
    throw(name, FUNCTIONS[name], 20)


@pytest.mark.parametrize("name", GRAPHS)
def test_a_graph_or_an_optimization(name):
    throw(name, GRAPHS[name], 25)


@pytest.mark.parametrize("name", PARTS)
def test_a_layer_loss_or_metric(name):
    throw(name, PARTS[name], 15)


@pytest.mark.parametrize("name", MODELS)
def test_a_model(name):
    throw(name, MODELS[name], 30)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator(name):
    throw(name, ESTIMATORS[name], 12, (PACKAGE, Path(sklearn.__file__).parent))


@pytest.mark.parametrize("name", PLOTS)
def test_a_plot(name):
    throw(name, PLOTS[name], 20)
