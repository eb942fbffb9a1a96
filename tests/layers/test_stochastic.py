"""Dropout, noise and augmentation have the distributions that they promise."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, stats

import pynet
from pynet import layers

pytestmark = pytest.mark.usefixtures("device")

UNLIKELY = 1e-4
IMAGES = np.random.default_rng(0).random((4, 10, 8, 3), "float32")


@pytest.fixture(autouse=True)
def seeded():
    pynet.utils.set_random_seed(0)


def assert_share(hits, probability):
    assert stats.binomtest(int(hits.sum()), hits.size, probability).pvalue > UNLIKELY


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("seed", [None, 3])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(rate, seed):
    layer, ones = layers.Dropout(rate, seed=seed), np.ones((300, 101), "float32")
    first, second = layer(ones, training=True), layer(ones, training=True)
    assert_allclose(np.unique(first), [0, 1 / (1 - rate)], rtol=1e-6)
    assert_share(first == 0, rate)
    for a, b in [(first, second), (first[::2], first[1::2]), (first[:, :-1:2], first[:, 1::2])]:
        assert_share((a == 0) & (b == 0), rate**2)
    assert_array_equal(layer(ones), ones)


def test_two_dropouts_of_a_model_are_independent():
    model = pynet.Sequential([pynet.Input((101,)), layers.Dropout(0.5), layers.Dropout(0.5)])
    assert_share(model(np.ones((300, 101)), training=True) != 0, 0.25)


def test_a_seed_repeats_the_sequence_of_masks():
    a, b = layers.Dropout(0.5, seed=1), layers.Dropout(0.5, seed=1)
    for _ in range(2):
        assert_array_equal(a(IMAGES, training=True), b(IMAGES, training=True))


@pytest.mark.parametrize(
    ("layer", "shape", "shared"),
    [
        (layers.Dropout(0.3, (None, 1, 5)), (4, 5), (1,)),
        (layers.SpatialDropout1D(0.3), (4, 5), (1,)),
        (layers.SpatialDropout2D(0.3), (3, 4, 5), (1, 2)),
        (layers.SpatialDropout2D(0.3, "channels_first"), (3, 4, 5), (2, 3)),
        (layers.SpatialDropout3D(0.3), (2, 3, 4, 5), (1, 2, 3)),
    ],
)
def test_whole_channels_share_their_fate(layer, shape, shared):
    dropped = layer(np.ones((500, *shape)), training=True) == 0
    assert_array_equal(dropped.all(shared), dropped.any(shared))
    assert_share(dropped.all(shared), 0.3)


@pytest.mark.parametrize(
    ("layer", "deviation"), [(layers.GaussianNoise(0.3), 0.3), (layers.GaussianDropout(0.2), 1.0)]
)
def test_noise_is_normal(layer, deviation):
    noisy = layer(np.full((200, 101), 2.0), training=True)
    assert stats.kstest(noisy.ravel(), stats.norm(2, deviation).cdf).pvalue > UNLIKELY


@pytest.mark.parametrize(
    ("mode", "flips"),
    [
        ("horizontal", [(), (1,)]),
        ("vertical", [(), (0,)]),
        ("horizontal_and_vertical", [(), (0, 1)]),
    ],
)
def test_each_image_gets_one_of_the_flips_with_equal_odds(mode, flips):
    result = layers.RandomFlip(mode)(np.repeat(IMAGES[:1], 1000, 0), training=True)
    matches = [(result == np.flip(IMAGES[0], axes)).all((1, 2, 3)) for axes in flips]
    assert np.any(matches, axis=0).all()
    for match in matches:
        assert_share(match, 1 / len(flips))


@pytest.mark.parametrize(("interpolation", "order"), [("nearest", 0), ("bilinear", 1)])
@pytest.mark.parametrize("fill", ["reflect", "nearest", "wrap", "constant"])
@pytest.mark.parametrize(("down", "right"), [(0.23, -0.4), (-0.97, 0.0)])
def test_translation_is_scipy_s_shift(down, right, fill, interpolation, order):
    settings = (down, down), (right, right), fill, interpolation, None, 0.7
    mode = {"wrap": "grid-wrap", "constant": "grid-constant"}.get(fill, fill)
    expected = ndimage.shift(IMAGES, (0, 10 * down, 8 * right, 0), None, order, mode, 0.7)
    assert_allclose(layers.RandomTranslation(*settings)(IMAGES, training=True), expected, atol=1e-5)
    first = layers.RandomTranslation(*settings, data_format="channels_first")
    one_image = first(IMAGES[0].transpose(2, 0, 1), training=True)
    assert_allclose(one_image.transpose(1, 2, 0), expected[0], atol=1e-5)


@pytest.mark.parametrize(("interpolation", "order"), [("nearest", 0), ("bilinear", 1)])
@pytest.mark.parametrize("fill", ["reflect", "nearest", "wrap", "constant"])
def test_rotation_and_zoom_are_scipy_s(fill, interpolation, order):
    mode = {"wrap": "grid-wrap", "constant": "grid-constant"}.get(fill, fill)
    settings, outside = (fill, interpolation, None, 0.7), {"mode": mode, "cval": 0.7}
    turned = ndimage.rotate(IMAGES, 0.11 * 360, (1, 2), False, order=order, **outside)
    assert_allclose(layers.RandomRotation((0.11, 0.11), *settings)(IMAGES), turned, atol=1e-5)
    scales, centre = np.array([1, 1.57, 0.69, 1]), np.array([0, 4.5, 3.5, 0])
    zoomed = ndimage.affine_transform(IMAGES, scales, centre * (1 - scales), order=order, **outside)
    zoom = layers.RandomZoom((0.57, 0.57), (-0.31, -0.31), *settings)
    assert_allclose(zoom(IMAGES), zoomed, atol=1e-5)


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.RandomTranslation((0.2, 0.2), (0.1, 0.1)),
        lambda: layers.RandomRotation((0.1, 0.1)),
        lambda: layers.RandomZoom((0.3, 0.3)),
        lambda: layers.RandomBrightness((0.2, 0.2), (0, 1)),
    ],
)
def test_augmentation_takes_one_image_or_images_of_unknown_size(make):
    for images in IMAGES, IMAGES[:3, :7, :5]:
        expected = make()(images)
        assert not np.allclose(expected, images)
        assert_allclose(make()(images[1]), expected[1], atol=1e-5)
        assert_allclose(pynet.Sequential([make()])(images[1]), expected[1], atol=1e-5)
        any_size = pynet.Sequential([pynet.Input((None, None, 3)), make()])
        assert_allclose(any_size(images, training=True), expected, atol=1e-5)


def test_a_zoom_with_one_factor_keeps_the_aspect():
    ramps = np.stack(np.mgrid[-4:5, -4:5], -1) * np.ones((500, 1, 1, 1))
    down, across = layers.RandomZoom(0.3)(ramps)[:, 5, 5].T
    assert_allclose(down, across, atol=1e-5)
    assert stats.kstest(down, stats.uniform(0.7, 0.6).cdf).pvalue > UNLIKELY


def test_contrast_and_brightness_are_uniform_and_stay_in_range():
    images = np.tile([100.0, 140.0], (500, 1, 1))[..., None]
    dark, light = layers.RandomContrast((0.2, 0.5))(images)[:, 0, :, 0].T
    assert_allclose(dark + light, 240, rtol=1e-6)
    assert stats.kstest(light - dark, stats.uniform(32, 28).cdf).pvalue > UNLIKELY
    dark, light = layers.RandomBrightness(0.2)(images)[:, 0, :, 0].T
    assert_allclose(light - dark, 40, rtol=1e-5)
    assert stats.kstest(dark, stats.uniform(49, 102).cdf).pvalue > UNLIKELY
    bright = layers.RandomBrightness(1.0)(images)
    assert (bright.min(), bright.max()) == (0, 255)


def test_translations_are_uniform_and_independent():
    dots = np.zeros((2000, 20, 20, 1), "float32")
    dots[:, 10, 10] = 1
    moved = layers.RandomTranslation(0.2, (0.0, 0.3), "constant")(dots, training=True)[..., 0]
    down, right = (moved.sum(axis) @ np.arange(-10, 10) for axis in (2, 1))
    assert stats.kstest(down, stats.uniform(-4, 8).cdf).pvalue > UNLIKELY
    assert stats.kstest(right, stats.uniform(0, 6).cdf).pvalue > UNLIKELY
    assert stats.pearsonr(down, right).pvalue > UNLIKELY


def test_augmentation_acts_in_a_direct_call_but_not_in_predict():
    model = pynet.Sequential([layers.RandomTranslation(0.5, 0.5)])
    assert not np.allclose(model(IMAGES), IMAGES)
    assert_array_equal([model.predict(IMAGES), model(IMAGES, training=False)], [IMAGES, IMAGES])
