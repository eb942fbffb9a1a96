"""Convolution and pooling by hand, and then as the layers of a network."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from pynet import Input, Model, backend, datasets, image, metrics, optimize, utils
from pynet.layers.activation import Activation
from pynet.layers.convolution import Conv2D
from pynet.layers.core import Dense
from pynet.layers.pooling import MaxPooling2D
from pynet.layers.reshaping import Flatten
from pynet.optimizers import SGD

BACKSLASH = (2 * np.eye(3) - 1) / 9
KERNELS = np.array([BACKSLASH, BACKSLASH[::-1]])
PICTURES = {
    "backslashes": np.eye(6) + np.eye(6, k=3) + np.eye(6, k=-3),
    "a slash": np.eye(6)[::-1],
    "both": np.eye(6) + np.eye(6)[::-1],
}


@pytest.fixture
def slashes():
    return datasets.make_slashes(seed=0)


@pytest.fixture
def inputs():
    backend.set_image_data_format("channels_first")
    yield Input(shape=(1, 6, 6))
    backend.set_image_data_format("channels_last")


@pytest.mark.parametrize("mode", ["reflect", "mirror", "nearest", "wrap", "constant"])
@pytest.mark.parametrize("picture", PICTURES.values(), ids=PICTURES)
def test_diagonal_and_even_kernels_convolve_as_in_scipy(picture, mode):
    for kernel in np.eye(3), np.eye(3)[::-1], [[1, 2], [3, 4]]:
        expected = ndimage.convolve(picture, kernel, mode=mode)
        assert_array_equal(image.convolve(picture, kernel, mode), expected)


def test_pooling_keeps_the_ragged_edge_and_relu_drops_the_negatives():
    pooled = image.max_pool(np.arange(25).reshape(5, 5) - 12)
    assert pooled.tolist() == [[-6, -4, -3], [4, 6, 7], [9, 11, 12]]
    assert image.relu(pooled).tolist() == [[0, 0, 0], [4, 6, 7], [9, 11, 12]]


def feature_maps(pictures):
    """Return the maps after convolution, ReLU and pooling, as (picture, kernel, height, width)."""
    convolved = np.stack([image.convolve(pictures, k, "constant") for k in KERNELS], axis=1)
    return convolved, image.relu(convolved), image.max_pool(image.relu(convolved))


def test_each_kernel_answers_most_to_its_own_kind_of_slash(slashes):
    pictures, labels = slashes
    assert pictures.shape == (20, 6, 6)
    assert np.bincount(labels).tolist() == [10, 10]
    pooled = feature_maps(pictures)[-1]
    assert pooled.shape == (20, 2, 3, 3)
    to_backslash, to_slash = pooled.max(axis=(2, 3)).T
    assert_array_equal(to_backslash > to_slash, labels == 1)


def network(inputs, trainable):
    x = Conv2D(2, (3, 3), padding="same", use_bias=False, trainable=trainable, name="conv")(inputs)
    x = Activation("relu", name="relu")(x)
    x = MaxPooling2D(pool_size=(2, 2), name="pool")(x)
    model = Model(inputs, Dense(2, activation="softmax")(Flatten()(x)))
    if not trainable:
        model.layers[1].set_weights([KERNELS.transpose(1, 2, 0)[:, :, None]])
    return model


def train(model, optimizer, slashes):
    """Return the accuracy after training."""
    x, y = slashes[0][:, None], utils.to_categorical(slashes[1].astype(float))
    shown = ["accuracy", metrics.categorical_crossentropy]
    model.compile(optimizer, "categorical_crossentropy", metrics=shown)
    model.fit(x, y, epochs=500, verbose=0)
    loss, accuracy, crossentropy = model.evaluate(x, y, verbose=0)
    assert crossentropy == pytest.approx(loss)
    return accuracy


def test_the_layers_compute_what_the_image_operations_do(inputs, slashes):
    layers = network(inputs, trainable=False).layers[1:4]
    maps = backend.function([inputs], [layer.output for layer in layers])([slashes[0][:, None]])
    for found, expected in zip(maps, feature_maps(slashes[0]), strict=True):
        assert_allclose(found, expected, atol=1e-6)


def test_fixed_kernels_classify_most_slashes_and_learned_ones_all(inputs):
    optimizer = SGD(lr=0.01, decay=1e-6, momentum=0.9, nesterov=True)
    accuracies = []
    for seed in range(10):  # how well fixed kernels can do depends on the twenty images drawn
        slashes = datasets.make_slashes(seed=seed)
        fixed, free = network(inputs, trainable=False), network(inputs, trainable=True)
        given, drawn = (model.get_layer("conv").get_weights() for model in (fixed, free))
        accuracies.append(train(fixed, optimizer, slashes))
        assert train(free, optimizer, slashes) == 1
        assert_array_equal(fixed.get_layer("conv").get_weights(), given)
        assert not np.allclose(free.get_layer("conv").get_weights(), drawn, atol=0.1)
    assert np.mean(accuracies) >= 0.85


def test_decay_divides_the_rate_by_a_growing_number():
    steps = np.diff(optimize.minimize(lambda x: -x, 0, SGD(lr=0.01, decay=0.5), max_iter=4).path)
    assert_allclose(steps, 0.01 / (1 + 0.5 * np.arange(4)))
