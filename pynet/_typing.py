"""Type aliases shared by the whole package."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Shape: TypeAlias = tuple[int | None, ...]
TensorLike: TypeAlias = Any
"""A tensor, or anything that NumPy can make an array of."""
Nested: TypeAlias = Any
"""A value, or lists, tuples and dicts of values."""
