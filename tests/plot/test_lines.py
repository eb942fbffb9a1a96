"""Histories, curves and activations."""

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import pynet
from pynet import layers, ops, plot
from tests.plot.reading import axis_labels, legend, lines


def fit(rng, **options):
    model = pynet.Sequential([pynet.Input((2,)), layers.Dense(1)])
    model.compile("sgd", "mse", metrics=["mae"])
    x = rng.normal(size=(20, 2))
    return model.fit(x, x[:, 0], validation_split=0.25, verbose=0, **options)


def test_a_history_shows_both_sides_at_the_epochs_that_fit_prints(rng):
    record = fit(rng, initial_epoch=2, epochs=5)
    ax = plot.history(record, "mae")
    assert_array_equal(lines(ax)["training"].T, [[3, 4, 5], record.history["mae"]])
    assert_array_equal(lines(ax)["validation"].T, [[3, 4, 5], record.history["val_mae"]])
    assert axis_labels(ax) == ("epoch", "mae")
    assert all(tick % 1 == 0 for tick in ax.get_xticks())


@pytest.mark.parametrize(("frequency", "epochs"), [(3, [3, 6]), ([1, 5, 99], [1, 5])])
def test_occasional_validation_is_placed_at_its_epochs_or_refused(rng, frequency, epochs):
    record = fit(rng, epochs=7, validation_freq=frequency)
    ax = plot.history(record)
    assert_array_equal(lines(ax)["validation"].T, [epochs, record.history["val_loss"]])
    with pytest.raises(ValueError, match=r"2 values for 7 epochs.*History"):
        plot.history(record.history)


def test_a_dict_serves_as_a_history():
    ax = plot.history({"loss": [3, 2]})
    assert legend(ax) == ["training"]
    assert_array_equal(lines(ax)["training"], [[1, 3], [2, 2]])


def test_curves_that_are_added_later_join_the_legend_in_a_look_of_their_own():
    ax = plot.curves({"a": [5, 6], "b": [7]}, start=10)
    plot.curves({"c": [1]}, xlabel="n", ylabel="size", ax=ax)
    assert_array_equal(lines(ax)["a"], [[10, 5], [11, 6]])
    assert (legend(ax), axis_labels(ax)) == (["a", "b", "c"], ("n", "size"))
    assert len({line.get_color() for line in ax.lines}) == 3
    assert len({line.get_linestyle() for line in ax.lines}) == 3


@pytest.mark.parametrize(
    ("function", "name", "value", "slope"),
    [
        (ops.sign, "sign", np.sign, np.zeros_like),
        ("sigmoid", "sigmoid", expit, lambda z: expit(z) * expit(-z)),
        ("tanh", "tanh", np.tanh, lambda z: np.cosh(z) ** -2),
        ("relu", "relu", lambda z: np.maximum(z, 0), lambda z: z > 0),
        ({"step": lambda z: z > 0}, "step", lambda z: z > 0, np.zeros_like),
        ({"cube": lambda z: z**3}, "cube", lambda z: z**3, lambda z: 3 * z**2),
        (layers.ReLU(name="own"), "own", lambda z: np.maximum(z, 0), lambda z: z > 0),
    ],
)
def test_activations_are_drawn_beside_their_derivatives(function, name, value, slope):
    left, right = plot.activations(function, limits=(-2, 4))
    (z, values), (_, slopes) = lines(left)[name].T, lines(right)[name].T
    assert (z[0], z[-1]) == (-2, 4)
    assert_allclose(values, value(z), atol=1e-6)
    assert_allclose(slopes, slope(z), atol=1e-6)
    assert (axis_labels(left), axis_labels(right)) == (("z", "value"), ("z", "derivative"))


def test_one_panel_takes_derivatives_too_or_goes_without():
    assert legend(plot.activations("tanh", ax=pyplot.axes())) == ["tanh", "tanh′"]
    alike = [lambda z: z, lambda z: -z]
    assert len(set(legend(plot.activations(alike, derivatives=False)))) == 2


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.history({"loss": [1]}, "accuracy"), "'loss'.*'accuracy'"),
        (lambda: plot.curves({}), "no series"),
        (lambda: plot.curves({"a": np.eye(2)}), r"'a' has shape \(2, 2\)"),
        (lambda: plot.activations(ops.sum), "sum turns shape"),
        (lambda: plot.activations("tanh", ax=pyplot.subplots(3)[1]), "3 axes"),
    ],
)
def test_bad_input_is_named(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()


def test_a_series_without_a_name_is_refused():
    with pytest.raises(TypeError, match="dict of series by name, not a list"):
        plot.curves([3, 2, 1])
