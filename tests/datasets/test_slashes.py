import numpy as np
import pytest

from pynet import utils
from pynet.datasets import make_slashes


@pytest.mark.parametrize("size", [2, 6])
def test_each_class_shows_every_diagonal_of_two_pixels_or_more_and_nothing_else(size):
    images, labels = make_slashes(400, size, seed=0)
    backslashes = np.array([2 * np.eye(size, k=k) - 1 for k in range(2 - size, size - 1)])
    for label, expected in enumerate([backslashes[:, :, ::-1], backslashes]):
        found = np.unique(images[labels == label], axis=0)
        np.testing.assert_array_equal(found, np.unique(expected, axis=0))


def test_a_seed_fixes_the_images():
    assert np.array_equal(make_slashes(seed=1)[0], make_slashes(seed=1)[0])
    assert not np.array_equal(make_slashes(seed=1)[0], make_slashes(seed=2)[0])


def test_the_global_seed_fixes_the_images():
    utils.set_random_seed(0)
    first = make_slashes()[0]
    utils.set_random_seed(0)
    assert np.array_equal(first, make_slashes()[0])


def test_an_image_too_small_for_a_diagonal_is_refused():
    with pytest.raises(ValueError, match="size"):
        make_slashes(size=1)
