"""Grids of images, kernels and feature maps."""

import itertools

import numpy as np
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

import pynet
from pynet import layers, plot
from tests.plot.reading import axis_labels, rendered_at, texts


def boxes(ax):
    return [frame.get_extents() for frame in ax.collections[0].get_paths()]


def shown(ax):
    """Return what lies within each frame, in reading order."""
    (image,) = ax.images
    sheet, (left, right, _, top) = np.asarray(image.get_array()), image.get_extent()
    dots = round(sheet.shape[1] / (right - left))
    found = []
    for box in sorted(boxes(ax), key=lambda box: (box.ymin, box.xmin)):
        (x0, y0), (x1, y1) = np.rint((box.get_points() - (left, top)) * dots).astype(int)
        found.append(sheet[y0:y1:dots, x0:x1:dots])
    return found


@pytest.mark.parametrize(
    ("shape", "count"), [((4, 5), 1), ((7, 4, 5), 7), ((3, 4, 3), 3), ((2, 4, 5, 1), 2)]
)
def test_each_image_of_a_stack_is_drawn_in_order(rng, shape, count):
    stack = rng.random(shape)
    for given in stack, stack.tolist():
        assert_array_equal(shown(plot.images(given)), stack.reshape(count, 4, -1))


def test_images_of_any_sizes_lie_apart_and_in_view_under_their_titles():
    pictures = [np.ones(shape) for shape in [(6, 6), (3, 3), (2, 9), (5, 1), (4, 4)]]
    ax = plot.images(pictures, "abcde", columns=2)
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes(ax), 2))
    assert texts(ax) == list("abcde")
    for box, title, picture in zip(boxes(ax), ax.texts, pictures, strict=True):
        assert_allclose(np.abs(box.size), picture.shape[::-1])
        assert all(ax.viewLim.contains(*corner) for corner in box.corners())
        x, y = title.get_position()
        assert x == pytest.approx(box.intervalx.mean())
        assert box.ymin - 1 < y < box.ymin


def test_the_first_row_is_on_top_and_all_images_share_a_scale():
    ax = plot.images([[[4, 0], [0, 0]], [[2, 2], [2, 2]]])
    assert ax.yaxis_inverted()
    places = [(0, 0), (0, 1), boxes(ax)[1].get_points().mean(0)]
    assert_allclose(rendered_at(ax, places)[:, 0], [0, 1, 0.5], atol=0.01)


def test_signed_values_have_white_at_zero_and_ends_that_differ_without_colour():
    ax = plot.images([[-4, 0, 4, 1]])
    low, zero, high = rendered_at(ax, [(0, 0), (1, 0), (2, 0)]) @ (0.299, 0.587, 0.114)
    assert zero > 0.98
    assert high - low > 0.2
    assert plot.images([[1, 2]], limits=(0, 9)).images[0].get_clim() == (0, 9)


@pytest.mark.parametrize("red", [(1.0, 0, 0), np.uint8([255, 0, 0]), (255.0, 0, 0), (2.0, -2, -2)])
def test_colour_images_keep_their_colours(red):
    ax = plot.images([np.tile(red, (2, 2, 1))])
    assert_allclose(rendered_at(ax, [(0, 0)]), [[1, 0, 0]], atol=0.01)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ([0, 255, -3], ["0", "255", "-3"]),
        ([1 / 9, -0.001, np.nan], ["0.11", "0.00", "nan"]),
        ([12.34, 1], ["12.3", "1.0"]),
        ([0.0123, 0], ["0.012", "0.000"]),
        ([3e-7, 0], ["3e-07", "0"]),
        ([True, False], ["1", "0"]),
    ],
)
def test_values_are_written_on_their_pixels(row, expected):
    ax = plot.images([row], values=True)
    assert texts(ax) == expected
    assert [text.get_position() for text in ax.texts] == [(x, 0) for x in range(len(row))]


def test_values_stand_out_and_fit_their_cells_on_small_axes():
    ax = pyplot.subplots(figsize=(2, 2))[1]
    plot.images(np.eye(5) * 8888 + 1000, values=True, ax=ax).figure.canvas.draw()
    assert [text.get_color() for text in ax.texts[:2]] == ["white", "black"]
    for text in ax.texts:
        assert 0.6 < text.get_window_extent().transformed(ax.transData.inverted()).width < 1


def test_kernels_have_filters_across_and_channels_down():
    layer = layers.Conv2D(3, (2, 4))
    layer(pynet.Input((8, 8, 2)))
    weights, ax = layer.get_weights()[0], plot.kernels(layer)
    assert_array_equal(shown(ax), [weights[..., c, f] for c in range(2) for f in range(3)])
    assert axis_labels(ax) == ("filter", "input channel")
    assert_allclose(ax.get_xticks(), [box.intervalx.mean() for box in boxes(ax)[:3]])
    assert texts(plot.kernels(weights[:, :, :1])) == ["filter 0", "filter 1", "filter 2"]


def test_a_large_table_is_one_image_with_a_few_ticks(rng):
    weights = rng.normal(size=(3, 3, 20, 64))
    ax = plot.kernels(weights)
    assert_array_equal(shown(ax), weights.transpose(2, 3, 0, 1).reshape(-1, 3, 3))
    assert [label.get_text() for label in ax.get_xticklabels()] == list(map(str, range(0, 64, 4)))
    assert_allclose(ax.get_xticks(), [box.intervalx.mean() for box in boxes(ax)[:64:4]])


def test_kernels_that_are_too_small_for_frames_lie_a_pixel_apart(rng):
    weights = rng.normal(size=(3, 3, 2, 100))
    ax = plot.kernels(weights)
    sheet = np.pad(ax.images[0].get_array().filled(np.nan), (0, 1)).reshape(2, 4, 100, 4)
    assert_array_equal(sheet[:, :3, :, :3], weights.transpose(2, 0, 3, 1))
    assert np.isnan(sheet[0, 3, :, :3]).all()
    assert not ax.collections


@pytest.mark.parametrize("shape", [(3, 8), (3, 64), (40, 40)])
def test_a_table_s_labels_lie_within_its_figure(rng, shape):
    figure = plot.kernels(rng.normal(0, 0.01, (3, 3, *shape))).figure
    figure.canvas.draw()
    assert all(figure.bbox_inches.contains(*corner) for corner in figure.get_tightbbox().corners())


def test_limits_apply_to_colour_images_too():
    ax = plot.images([np.tile([10.0, 5, 0], (2, 2, 1))], limits=(0, 10))
    assert_allclose(rendered_at(ax, [(0, 0)]), [[1, 0.5, 0]], atol=0.01)


def test_a_stack_of_colour_images_is_drawn_in_order(rng):
    stack = rng.integers(256, size=(7, 4, 5, 3), dtype="uint8")
    assert_array_equal(np.array(shown(plot.images(stack)))[..., :3], stack)


def test_grey_and_colour_images_share_a_grid_with_clear_gaps():
    ax = plot.images([np.ones((8, 8)), np.tile([0.0, 1, 0], (8, 8, 1))])
    grey, green = (box.get_points().mean(0) for box in boxes(ax))
    colours = rendered_at(ax, [grey, (grey + green) / 2, green])
    assert_allclose(colours, [[0, 0, 0], [1, 1, 1], [0, 1, 0]], atol=0.01)


def test_a_transposed_convolution_has_its_filters_across_too():
    layer = layers.Conv2DTranspose(3, 2)
    layer(pynet.Input((4, 4, 2)))
    ax = plot.kernels(layer)
    assert (len(ax.get_xticks()), len(ax.get_yticks())) == (3, 2)


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
def test_feature_maps_have_channels_across_in_either_format(rng, data_format):
    x = rng.normal(size=(2, 4, 5))
    batch = x[..., None] if data_format == "channels_last" else x[:, None]
    scale = layers.Conv2D(3, 1, use_bias=False, data_format=data_format)
    model = pynet.Sequential([pynet.Input(batch.shape[1:]), scale, layers.ReLU(name="relu")])
    scale.set_weights([np.reshape([1, -1, 2], (1, 1, 1, 3))])
    ax = plot.feature_maps(model, "relu", batch)
    expected = [np.maximum(factor * image, 0) for image in x for factor in (1, -1, 2)]
    assert_allclose(shown(ax), expected, atol=1e-6)
    assert axis_labels(ax) == ("channel", "image")


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.images([]), "no image"),
        (lambda: plot.images(np.ones(5)), r"shape \(5,\)"),
        (lambda: plot.images(np.ones((2, 1, 6, 6))), r"shape \(1, 6, 6\)"),
        (lambda: plot.images(np.ones((2, 3, 3)), ["a"]), "2 images but 1 titles"),
        (lambda: plot.images(np.ones((1, 2, 2, 3)), values=True), "one channel"),
        (lambda: plot.images(np.eye(2), columns=0), "columns"),
        (lambda: plot.kernels(layers.Conv2D(1, 3)), "not built"),
        (lambda: plot.kernels(np.eye(3)), r"shape \(3, 3\)"),
        (
            lambda: plot.feature_maps(pynet.Sequential([pynet.Input((2,)), layers.ReLU()]), 0, []),
            "not a batch of images",
        ),
    ],
)
def test_bad_input_is_named(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
