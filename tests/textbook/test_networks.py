"""Perceptrons and multi-layer networks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.datasets import load_digits, make_moons
from sklearn.model_selection import StratifiedKFold, cross_val_score, train_test_split
from sklearn.preprocessing import scale
from sklearn.svm import SVC

from pynet import Input, Model, NeuralNetwork, Sequential, backend, graph, ops, utils
from pynet.estimators import Perceptron
from pynet.layers.convolution import Conv2D
from pynet.layers.core import Dense
from pynet.layers.reshaping import Flatten
from pynet.layers.stochastic import Dropout
from pynet.optimizers import SGD, Adam

CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


@pytest.fixture(scope="module")
def moons():
    x, y = make_moons(1000, noise=0.1, random_state=1234)
    return train_test_split(x, y, test_size=0.3, random_state=1234)


def test_the_perceptron_follows_its_rule_until_an_epoch_makes_no_mistake(half_planes):
    x, y = half_planes
    perceptron, w = Perceptron(eta0=2, shuffle=False), np.zeros(3)
    for _ in range(1000):
        before = w.copy()
        for row, label in zip(np.c_[x, np.ones(100)], y, strict=True):
            w -= (np.sign(row @ w) - label) * row
        perceptron.partial_fit(x, y, classes=[-1, 1])
        assert_allclose(np.r_[perceptron.coef_[0], perceptron.intercept_], w)
        if (w == before).all():
            break
    assert (w == before).all() and perceptron.score(x, y) == 1


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_perceptron_separates_the_half_planes_in_any_order(shuffle, half_planes):
    perceptron = Perceptron(shuffle=shuffle, tol=None, random_state=0).fit(*half_planes)
    assert perceptron.score(*half_planes) == 1


def test_a_softsign_unit_learns_a_half_plane_by_the_hinge_loss(half_planes):
    x, y = half_planes
    model = Sequential()
    model.add(Dense(1, input_shape=(2,), activation="softsign"))
    model.compile(SGD(), "hinge")
    losses = np.array(model.fit(x, y, epochs=300, verbose=0).history["loss"])
    assert (np.diff(losses[::30]) < 0).all()
    assert np.mean(np.sign(model.predict(x)[:, 0]) == y) > 0.95


def test_twenty_five_parameters_separate_the_moons(moons, capsys):
    x, x_test, y, y_test = moons
    model = Sequential()
    model.add(Dense(4, input_shape=(2,), activation="sigmoid"))
    model.add(Dense(2, activation="sigmoid"))
    model.add(Dense(1, activation="sigmoid"))
    model.summary()
    assert "Total params: 25" in capsys.readouterr().out
    for metrics in None, ["accuracy"]:
        model.compile(Adam(lr=0.05), "binary_crossentropy", metrics=metrics)
        model.fit(x, y, epochs=100, verbose=0)
    _, accuracy = model.evaluate(x_test, y_test, verbose=0)
    assert accuracy > 0.99
    assert np.mean(model.predict_classes(x_test).ravel() == y_test) == pytest.approx(accuracy)


def test_the_chain_rule_by_hand_gives_the_graphs_gradients():
    x, target = 0.7, 1.0
    w1, b1, w2, b2 = values = np.array([0.4, -0.2, -1.3, 0.5])
    hidden = expit(w1 * x + b1)
    output = expit(w2 * hidden + b2)
    by_b2 = 2 * (output - target) * output * (1 - output)
    by_b1 = by_b2 * w2 * hidden * (1 - hidden)

    w1, b1, w2, b2 = weights = [graph.Variable(value) for value in values]
    loss = (ops.sigmoid(w2 * ops.sigmoid(w1 * x + b1) + b2) - target) ** 2
    found = [gradient.eval() for gradient in graph.grad(loss, weights)]
    assert_allclose(found, [by_b1 * x, by_b1, by_b2 * hidden, by_b2], rtol=1e-13)


@pytest.mark.parametrize("bypassed", [False, True], ids=["in the model", "a side branch"])
def test_a_functional_model_shows_its_two_unit_embedding(bypassed, moons):
    x, x_test, y, y_test = moons
    inputs = Input(shape=(2,))
    first = Dense(3, input_shape=(2,), activation="sigmoid")
    second = Dense(2, input_shape=(3,), activation="sigmoid")
    wide = first(inputs)
    narrow = second(wide)
    outputs = Dense(1, input_shape=(2,), activation="sigmoid")(wide if bypassed else narrow)
    model = Model(inputs=inputs, outputs=outputs)
    model.compile(Adam(lr=0.05), "binary_crossentropy", metrics=["accuracy"])
    model.fit(x, y, epochs=500, verbose=0)
    assert model.evaluate(x_test, y_test, verbose=0)[1] > 0.99

    result = backend.function([inputs], [narrow])([x_test])
    w1, b1, w2, b2 = *first.get_weights(), *second.get_weights()
    assert isinstance(result, list)
    assert_allclose(result, [expit(expit(x_test @ w1 + b1) @ w2 + b2)], atol=1e-5)


@pytest.mark.parametrize(
    ("activation", "value", "slope"),
    [
        (ops.sign, np.sign, np.zeros_like),
        (ops.sigmoid, expit, lambda z: expit(z) * expit(-z)),
        (ops.tanh, np.tanh, lambda z: np.cosh(z) ** -2),
        (ops.relu, lambda z: np.maximum(z, 0), lambda z: z > 0),
    ],
    ids=["sign", "logistic", "tanh", "relu"],
)
def test_activations_and_their_derivatives(activation, value, slope):
    z, points = graph.placeholder((None,), "float64"), np.linspace(-5, 5, 41)
    curves = graph.function([z], [activation(z), *graph.grad(ops.sum(activation(z)), [z])])
    assert_allclose(curves(points), [value(points), slope(points)], atol=1e-14)


@pytest.mark.parametrize(
    ("activation", "weights", "expected"),
    [
        ("tanh", ([-0.5, -1.5], [[1], [-1]], [-0.5]), [-0.0569, 0.4005, 0.4005, -0.0569]),
        ("relu", ([0, -1], [[1], [-2]], [0]), [0, 1, 1, 0]),
    ],
)
def test_weights_set_by_hand_compute_xor(activation, weights, expected):
    model = Sequential([Input((2,)), Dense(2, activation), Dense(1, activation)])
    model.set_weights([np.ones((2, 2)), *map(np.array, weights)])
    assert_array_equal(np.float64(model.predict(CORNERS)).round(4).ravel(), expected)


def test_the_classic_network_reads_nine_digits_in_ten():
    pixels, labels = load_digits(return_X_y=True)
    x, x_test, y, y_test = train_test_split(scale(pixels), labels, test_size=0.4, random_state=0)
    network = NeuralNetwork([64, 30, 10], activation="logistic")
    costs = network.fit(x, utils.to_categorical(y), num_iterations=4000)
    assert len(costs) == 4000
    assert costs[-1] == pytest.approx(0.36, abs=0.05)
    assert 0.88 <= np.mean(network.predict(x_test) == y_test) <= 0.93


def test_a_modern_network_beats_a_linear_svm_on_the_same_folds():
    pixels, labels = load_digits(return_X_y=True)
    folds, scores = StratifiedKFold(5), []
    for train, test in folds.split(pixels, labels):
        model = Sequential(
            [
                Input((8, 8, 1)),
                Conv2D(32, 3, activation="relu"),
                Conv2D(32, 3, activation="relu"),
                Flatten(),
                Dropout(0.5),
                Dense(10, "softmax"),
            ]
        )
        model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
        images = pixels.reshape(-1, 8, 8) / 16
        model.fit(images[train], labels[train], epochs=40, verbose=0)
        scores.append(model.evaluate(images[test], labels[test], verbose=0)[1])
    svm = cross_val_score(SVC(kernel="linear"), pixels, labels, cv=folds).mean()
    assert np.mean(scores) > max(svm, 0.953)
