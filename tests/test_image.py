import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from pynet import image

MODES = ["reflect", "mirror", "nearest", "wrap", "constant"]
SHAPES = [
    ((6, 6), (3, 3)),
    ((5, 7), (2, 4)),
    ((4, 9), (1, 1)),
    ((1, 1), (3, 2)),
    ((3, 4), (8, 11)),
    ((131, 257), (5, 5)),
    ((3, 6, 5), (4, 3)),
    ((2, 3, 1, 40), (1, 5)),
]


def scipy_convolve(pixels, kernel, *args, **kwargs):
    kernel = np.reshape(kernel, (1,) * (pixels.ndim - 2) + np.shape(kernel))
    return ndimage.convolve(pixels, kernel, *args, **kwargs)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("shape", "size"), SHAPES, ids=str)
def test_convolve_matches_scipy(shape, size, mode, rng):
    pixels, kernel = rng.normal(size=shape), rng.normal(size=size)
    expected = scipy_convolve(pixels, kernel, mode=mode, cval=1.5)
    assert_allclose(image.convolve(pixels, kernel, mode, 1.5), expected, 0, 1e-12, strict=True)


def test_a_wrapped_image_repeats_however_large_the_kernel(rng):
    pixels, kernel = rng.normal(size=(2, 3)), rng.normal(size=(21, 25))
    expected = ndimage.convolve(np.tile(pixels, (11, 9)), kernel)[10:12, 12:15]
    assert_allclose(image.convolve(pixels, kernel, "wrap"), expected, 0, 1e-12)


@pytest.mark.parametrize("mode", MODES)
def test_nan_and_infinity_reach_only_the_pixels_that_weigh_them(mode, rng, isa):
    pixels = rng.normal(size=(2, 40, 70))
    odd = rng.random(pixels.shape) < 0.03
    pixels[odd] = rng.choice([np.nan, np.inf, -np.inf], odd.sum())
    kernel = [[1, 0, -2], [0, 0, 0.5], [3, -1, 0], [0, 1, 0]]
    expected = scipy_convolve(pixels, kernel, mode=mode, cval=np.nan)
    assert_allclose(image.convolve(pixels, kernel, mode, np.nan), expected, 0, 1e-12)


@pytest.mark.parametrize("position", [(0, 0), (150, 151), (299, 300)], ids=str)
@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e300])
def test_one_wild_pixel_leaves_the_others_exact(value, position, rng):
    pixels = rng.normal(size=(300, 301))
    pixels[position] = value
    expected = ndimage.convolve(pixels, np.eye(3))
    assert_allclose(image.convolve(pixels, np.eye(3)), expected, 1e-14, 1e-14)


@pytest.mark.parametrize(
    ("pixel", "kernel", "cval", "expected"),
    [
        (np.uint8(200), [[3]], 0, np.int64(600)),
        (np.uint8(200), [[-1]], 0, np.int64(-200)),
        (np.int32(2**31 - 1), [[3]], 0, np.int64(3 * 2**31 - 3)),
        (np.True_, [[2]], 0, np.int64(2)),
        (np.int16(3), [[0.5]], 0, np.float64(1.5)),
        (np.int16(3), [[1, 1]], 0.5, np.float64(3.5)),
        (np.float16(60000), [[2]], 0, np.float32(120000)),
        (np.float32(3), [[0.5]], 0, np.float32(1.5)),
    ],
)
def test_the_result_has_a_type_that_holds_it(pixel, kernel, cval, expected):
    assert_array_equal(
        image.convolve([[pixel]], kernel, "constant", cval), [[expected]], strict=True
    )


def test_float32_is_summed_as_precisely_as_scipy_does(rng):
    pixels = (1000 + rng.normal(size=(20, 20))).astype(np.float32)
    kernel = np.array([[0.1, -0.3, 0.2]])
    assert_allclose(image.convolve(pixels, kernel), ndimage.convolve(pixels, kernel), 2e-7)


def test_views_are_read_as_they_look_and_left_untouched(rng):
    pixels, kernel = rng.normal(size=(9, 12)).T[::-2], rng.normal(size=(3, 2)).T
    pixels.flags.writeable = False
    assert_allclose(image.convolve(pixels, kernel), ndimage.convolve(pixels, kernel), 0, 1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8", "int64", "bool"])
@pytest.mark.parametrize("size", [1, 2, 3, (2, 3), 20], ids=str)
@pytest.mark.parametrize("shape", [(5, 5), (6, 7), (2, 7, 4)], ids=str)
def test_max_pool_keeps_ragged_edges_and_the_type(shape, size, dtype, rng):
    pixels = expected = rng.integers(-(2**62), 2**60, shape).astype(dtype)
    for axis, step in zip((-2, -1), np.broadcast_to(size, 2), strict=True):
        expected = np.maximum.reduceat(expected, range(0, shape[axis], step), axis)
    assert_array_equal(image.max_pool(pixels, size), expected, strict=True)


def test_nan_survives_pooling_and_relu_in_its_own_place():
    assert_array_equal(image.max_pool([[1, np.nan, -3], [5, 2, -4]]), [[np.nan, -3]])
    assert_array_equal(image.relu([[np.nan, -2, 3]]), [[np.nan, 0, 3]])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint8"])
def test_relu_keeps_the_type(dtype):
    pixels = np.array([[[-2, 0, 3]]]).astype(dtype)
    assert_array_equal(image.relu(pixels), np.maximum(pixels, 0), strict=True)


@pytest.mark.parametrize(("shape", "pooled"), [((0, 5, 5), (0, 3, 3)), ((0, 5), (0, 3))])
def test_no_pixels_give_no_pixels(shape, pooled):
    assert image.convolve(np.zeros(shape), np.eye(3)).shape == shape
    assert image.max_pool(np.zeros(shape)).shape == pooled


@pytest.mark.parametrize(
    ("operation", "arguments", "error", "message"),
    [
        (image.convolve, ([1, 2], [[1]]), ValueError, r"an image.*\(2,\)"),
        (image.convolve, ([[1]], [1, 2]), ValueError, r"kernel.*\(2,\)"),
        (image.convolve, ([[1]], [[]]), ValueError, "non-empty"),
        (image.convolve, ([[1]], [[np.nan]]), ValueError, "kernel holds NaN"),
        (image.convolve, ([[1]], [[1]], "edge"), ValueError, "mode.*edge"),
        (image.convolve, ([[1j]], [[1]]), TypeError, "complex"),
        (image.convolve, ([[2**53 + 1]], [[1]]), OverflowError, "float64"),
        (image.convolve, ([[2**60 + 1, 2**60]], [[1, -1]]), OverflowError, "float64"),
        (image.max_pool, ([1, 2],), ValueError, "an image"),
        (image.max_pool, ([[1]], 0), ValueError, "size"),
        (image.max_pool, ([[1]], (1, 2, 3)), ValueError, "pair"),
    ],
)
def test_bad_arguments_are_named(operation, arguments, error, message):
    with pytest.raises(error, match=message):
        operation(*arguments)


@pytest.mark.parametrize("dtype", ["bool", "float16", "uint64"])
@pytest.mark.parametrize("operation", [image.relu, image.max_pool])
def test_types_that_are_computed_in_another_come_back_as_they_were(operation, dtype):
    pixel = np.ones((1, 1), dtype)
    np.testing.assert_array_equal(operation(pixel), pixel, strict=True)
