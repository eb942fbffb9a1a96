"""One harness for the shape, gradients, training and config of every built-in layer."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pynet
from pynet import layers
from tests.layers.cases import (
    DETERMINISTIC,
    LISTED,
    MULTI_HEAD,
    STOCHASTIC,
    UNLISTED,
    apply,
    around,
    unwrap,
)

pytestmark = pytest.mark.usefixtures("device")

CASES = DETERMINISTIC + STOCHASTIC
every_case = pytest.mark.parametrize("case", CASES, ids=str)


@pytest.fixture
def float64():
    pynet.backend.set_floatx("float64")
    yield
    pynet.backend.set_floatx("float32")


def test_the_table_covers_every_layer():
    exported = (getattr(layers, name) for name in layers.__all__)
    classes = {thing.__name__ for thing in exported if isinstance(thing, type)}
    assert classes - LISTED == UNLISTED


@every_case
def test_a_layer_made_from_the_config_gives_the_same_result_of_the_declared_shape(case):
    layer, x = case.make(pynet), unwrap(case.arrays())
    declared = apply(layer, unwrap([pynet.Input(shape) for shape in case.shapes])).shape
    shapes = [(None, *shape) for shape in case.shapes]
    arguments = shapes if case.name in MULTI_HEAD else [unwrap(shapes)]
    assert layer.compute_output_shape(*arguments) == declared
    config = json.dumps(layer.get_config())
    copy = type(layer).from_config(json.loads(config))
    assert json.dumps(copy.get_config()) == config
    assert apply(copy, x).shape == (5, *declared[1:])
    copy.set_weights(layer.get_weights())
    assert_array_equal(apply(copy, x, training=False), apply(layer, x, training=False))


@pytest.mark.usefixtures("float64")
@every_case
def test_a_training_step_follows_the_slope_of_the_loss(case):
    settings = {key: value for key, value in case.kwargs.items() if "constraint" not in key}

    def step_from(offset):
        """Return the loss at a point on a random line, and how far the step went back along it."""
        pynet.utils.set_random_seed(0)
        rng = np.random.default_rng(0)
        model = around(case._replace(kwargs=settings).make(pynet), case.shapes, pynet)
        model.compile(pynet.optimizers.SGD(1.0), "mse")
        line = [rng.normal(size=weight.shape) * weight.trainable for weight in model.weights]
        start = [rng.uniform(0.5, 1, d.shape) + offset * d for d in line]
        model.set_weights(start)
        y = rng.normal(size=(5, *model.output_shape[1:]))
        loss = model.train_on_batch(unwrap(case.arrays()), y)
        moves = zip(start, model.get_weights(), line, strict=True)
        return loss, sum(np.sum((old - new) * d) for old, new, d in moves)

    (ahead, behind), went_back = zip(step_from(1e-7), step_from(-1e-7), strict=True)
    assert_allclose(np.mean(went_back), (ahead - behind) / 2e-7, rtol=1e-5, atol=1e-6)
