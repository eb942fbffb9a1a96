import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from pynet import NeuralNetwork, utils

# Each activation, and its derivative in terms of its output.
ACTIVATIONS = {"logistic": (expit, lambda a: a * (1 - a)), "tanh": (np.tanh, lambda a: 1 - a**2)}


def backpropagate(weights, activation, x, y, rate):
    """Make one step on `weights` in place, and return the outputs from before it."""
    function, derivative = ACTIVATIONS[activation]
    pairs, values = list(zip(weights[::2], weights[1::2], strict=True)), [x]
    for kernel, bias in pairs:
        values.append(function(values[-1] @ kernel + bias))
    outputs = values[-1]
    error = (outputs - y) / len(x)
    for kernel, bias in reversed(pairs):
        delta = error * derivative(values.pop())
        error = delta @ kernel.T
        kernel -= rate * values[-1].T @ delta
        bias -= rate * delta.sum(axis=0)
    return outputs


@pytest.fixture
def data(rng):
    utils.set_random_seed(0)
    return rng.normal(size=(70, 4)), np.eye(3)[rng.integers(3, size=70)]


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("architecture", [[4, 3], [4, 5, 2, 3]], ids=str)
def test_successive_fits_match_backpropagation_by_hand(architecture, activation, data):
    x, y = data
    network = NeuralNetwork(architecture, activation)
    weights = [np.float64(w) for w in network.model.get_weights()]
    for rate in 0.25, 1.0:
        outputs = np.array([backpropagate(weights, activation, x, y, rate) for _ in range(20)])
        assert_allclose(network.decision_function(x), outputs[0], atol=1e-5)
        costs = network.fit(x, y, num_iterations=20, alpha=rate)
        assert_allclose(costs, np.linalg.norm(outputs - y, axis=2).mean(axis=1), rtol=1e-5)
    assert_array_equal(network.predict(x), network.decision_function(x).argmax(axis=1))


def test_weights_and_biases_start_uniform_between_zero_and_one():
    utils.set_random_seed(0)
    for values in NeuralNetwork([3, 2000]).model.get_weights():
        assert values.min() >= 0 and values.max() < 1
        assert_allclose(np.quantile(values, [0.25, 0.5, 0.75]), [0.25, 0.5, 0.75], atol=0.04)


def test_one_output_takes_a_flat_list_of_targets():
    utils.set_random_seed(0)
    network, corners = NeuralNetwork([2, 4, 1], "tanh"), [[0, 0], [0, 1], [1, 0], [1, 1]]
    assert len(network.fit(corners, [0, 1, 1, 0])) == 3000
    assert_array_equal(network.decision_function(corners).round().ravel(), [0, 1, 1, 0])


def test_no_iterations_give_no_costs(data):
    assert NeuralNetwork([4, 3]).fit(*data, num_iterations=0).shape == (0,)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(([4],), "architecture"), (([4, 0],), "size"), (([4, 3], "relu"), "relu")],
)
def test_a_bad_design_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        NeuralNetwork(*arguments)


def test_bad_data_is_named(data):
    x, y = data
    network = NeuralNetwork([4, 3])
    with pytest.raises(ValueError, match="to_categorical"):
        network.fit(x, y.argmax(axis=1))
    with pytest.raises(ValueError, match="no rows"):
        network.fit(x[:0], y[:0])
    y[5, 1] = np.nan
    with pytest.raises(ValueError, match="row 5"):
        network.fit(x, y)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_a_lone_output_predicts_both_classes(activation):
    utils.set_random_seed(0)
    corners, both = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1]
    network = NeuralNetwork([2, 1], activation)
    network.fit(corners, both, num_iterations=1000)
    assert_array_equal(network.predict(corners), both)
