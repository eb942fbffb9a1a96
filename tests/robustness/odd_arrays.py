"""Draws odd arrays, and judges what an entry point makes of them."""

import linecache
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from hypothesis import strategies as st

import pynet
from pynet import _tree

REFUSALS = ValueError, TypeError, IndexError
NUMBERS = ["f4", "f8", "f2", ">f4", "i1", "u1", "i4", ">i4", "i8", "u8", "?"]
PACKAGE = Path(pynet.__file__).parent


class Entry(NamedTuple):
    """A way into pynet, and the shapes that its arrays usually have."""

    run: Callable
    """Takes a `Spared`, to name any variables that a refusal must not change, and the arrays."""
    shapes: list
    keeps_type: bool = False
    """Whether its arithmetic is that of the arrays' own type, so that floats would differ."""
    takes_text: bool = False
    """Whether it has a use for values that are not numbers, as labels or just to pass them on."""


def function(run, *shapes, **kwargs):
    return Entry(lambda spared, *arrays: run(*arrays), list(shapes), **kwargs)


def misaligned(array):
    buffer = b"\0" + array.tobytes()
    return np.frombuffer(buffer, array.dtype, offset=1).reshape(array.shape)


LAYOUTS = [
    np.copy,
    lambda array: array.copy("F"),
    lambda array: np.flip(np.flip(array).copy()),
    lambda array: np.stack([array, array], -1).astype(array.dtype)[..., 0],
    misaligned,
]


def _odd_array(rng, usual_shape, is_sound):
    """Return small whole numbers in any type and layout, at times with something out of place."""
    flaw = None if is_sound else rng.choice(["shape", "shape", "empty", "value", "value", "type"])
    shape = list(usual_shape)
    if flaw == "shape":
        shape = rng.choice([3, 2, 1, 3, 5, 0], rng.integers(5))
    elif flaw == "empty" and shape:
        shape[rng.integers(len(shape))] = 0
    types = {"type": ["c8", "U1", "M8[s]"], "value": ["f4", "f8", "f2", "i1", "i8"]}
    array = np.array(rng.integers(2, size=shape)).astype(rng.choice(types.get(flaw, NUMBERS)))
    if flaw == "value":
        strangers = [-100, -1, 2, 100] + [np.nan, np.nan, np.inf, 0.5] * (array.dtype.kind == "f")
        array.flat[rng.integers(array.size)] = rng.choice(strangers)
    return np.asarray(LAYOUTS[rng.integers(len(LAYOUTS))](array))


def odd_arrays(name, shapes):
    """Draw arrays of which mostly one has a flaw. Each name gets draws of its own."""

    def make(seed):
        rng = np.random.default_rng([seed, *name.encode()])
        sound = rng.random(len(shapes)) < 1 - 0.7 / len(shapes)
        return [_odd_array(rng, *pair) for pair in zip(shapes, sound, strict=True)]

    return st.integers(0, 2**32).map(make)


def _is_deliberate(error, owners):
    """Say whether one of these packages raised the error in so many words."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    is_raise = linecache.getline(frame.filename, frame.lineno).lstrip().startswith("raise")
    return is_raise and any(owner in Path(frame.filename).parents for owner in owners)


def outcome(entry, arrays, owners):
    """Return the results and the variables' values, or None for a clear and harmless refusal."""
    pynet.utils.set_random_seed(0)
    spared, originals = Spared(), [array.copy() for array in arrays]
    try:
        with (
            warnings.catch_warnings(action="error", category=np.exceptions.ComplexWarning),
            np.errstate(invalid="ignore"),  # infinity may well give NaN
        ):
            results = entry.run(spared, *arrays)
    except REFUSALS as error:
        if not _is_deliberate(error, owners):
            raise
        np.testing.assert_equal(spared.values(), spared.before)
        return None
    finally:
        assert [x.tobytes() for x in arrays] == [x.tobytes() for x in originals]
    return [np.asarray(x) for x in _tree.flatten([results, spared.values()]) if x is not None]


class Spared:
    """Variables, with the values that a refusal must leave in them."""

    def __init__(self):
        self.variables, self.before = [], []

    def __call__(self, owner):
        """Watch a variable, or those of a layer, model or metric, and return that."""
        self.variables += getattr(owner, "variables", [owner])
        self.before = self.values()
        return owner

    def values(self):
        return [variable.numpy() for variable in self.variables]


def _assert_alike(result, expected):
    assert (result is None) == (expected is None)
    for ours, theirs in zip(result or (), expected or (), strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), rtol=1e-4, atol=1e-5)


@mock.patch("pynet._tracebacks._is_enabled", False)  # the last frame tells who raised an error
def check(entry, arrays, owners=(PACKAGE,)):
    """Assert that odd arrays give what clean copies in floats do, be that a result or a refusal."""

    def of_copies(dtype=None):
        copies = [np.array(x, dtype or x.dtype.newbyteorder("="), order="C") for x in arrays]
        return outcome(entry, copies, owners)

    result = outcome(entry, arrays, owners)
    if any(array.dtype.kind not in "biuf" for array in arrays):
        assert result is None or entry.takes_text
    elif entry.keeps_type:
        _assert_alike(result, of_copies())
    else:
        try:
            _assert_alike(result, of_copies("float32"))
        except AssertionError:  # wide types are computed in float64, where clipping differs
            _assert_alike(result, of_copies("float64"))
