"""Tiny images of diagonal strokes, on which a convolutional network can be followed by eye."""

import numpy as np

from pynet import config, random
from pynet._numbers import takes_numbers
from pynet._typing import Array


@takes_numbers
def make_slashes(
    n_samples: int = 20, size: int = 6, seed: int | None = None
) -> tuple[Array, Array]:
    """Return float32 images of shape (n_samples, size, size), and their labels.

    Each is -1 but for one diagonal of at least two +1 pixels, at a random offset. Slashes (class
    0) and backslashes (class 1) alternate.
    """
    n_samples = config.check_count("make_slashes: n_samples", n_samples, 0)
    size = config.check_count("make_slashes: size", size, 2)
    generator = np.random.default_rng(random.new_seed() if seed is None else seed)
    offsets = generator.integers(2 - size, size - 1, (n_samples, 1, 1))
    rows, columns = np.indices((size, size))
    images = np.where(columns - rows == offsets, np.float32(1), np.float32(-1))
    images[::2] = images[::2, ::-1]
    return images, np.arange(n_samples) % 2
