"""The same script gives the same order of weights in Keras and in pynet, and so do their files."""

import inspect

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

import pynet
from tests.interop.common import randomize

X = np.random.default_rng(0).normal(size=(4, 3)).astype("float32")
STEPS = [
    lambda library, x, y: -x,
    lambda library, x, y: x**3,
    lambda library, x, y: x[:, :],
    lambda library, x, y: 1 - x,
    lambda library, x, y: library.ops.cast(x, "float32"),
    lambda library, x, y: library.ops.mean(x[:, None, :], 1),
    lambda library, x, y: library.ops.mean(x, 1, keepdims=True) + y,
    lambda library, x, y: library.ops.where(x > y, y, x),
    lambda library, x, y: library.ops.concatenate(library.ops.split(x, 3, 1)[::-1], 1),
    lambda library, x, y: library.layers.Add()([x, y]),
]


def branched(library, seed):
    """Return a random graph of layers that all have one shape, some of them called twice."""
    rng, dense = np.random.default_rng(seed), library.layers.Dense
    tensors, layers = [library.Input((3,))], []
    used = set()
    for _ in range(14):
        picks = rng.integers(len(tensors), size=2)
        x, y = (tensors[i] for i in picks)
        used.add(picks[0])
        if rng.random() < 0.55:
            tensors.append(STEPS[rng.integers(len(STEPS))](library, x, y))
        else:
            is_shared = layers and rng.random() < 0.15
            layers.append(layers[rng.integers(len(layers))] if is_shared else dense(3, "sigmoid"))
            tensors.append(layers[-1](x))
    first, *others = (x for i, x in enumerate(tensors) if i not in used)
    return library.Model(tensors[0], [first, library.layers.Concatenate()([*others, tensors[0]])])


def assert_same(model, other):
    for ours, theirs in zip(model.get_weights(), other.get_weights(), strict=True):
        assert_allclose(ours, theirs)
    for ours, theirs in zip(model(X), other(X), strict=True):
        assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("source", "target"), [(keras, pynet), (pynet, keras)])
@pytest.mark.parametrize("seed", range(20))
def test_no_way_to_move_weights_swaps_layers(seed, source, target, tmp_path):
    model = randomize(branched(source, seed))
    model.save(whole := tmp_path / "model.keras")
    model.save_weights(weights := tmp_path / "model.weights.h5")
    assert_same(model, target.models.load_model(whole))
    others = [branched(target, seed) for _ in range(3)]
    others[0].set_weights(model.get_weights())
    others[1].load_weights(weights)
    others[2].load_weights(whole)
    for other in others:
        assert_same(model, other)


def takes_one_tensor(function):
    parameters = inspect.signature(function).parameters.values()
    return [p.name for p in parameters if p.default is p.empty] == ["x"]


NO_STEPS = {
    "convert_to_numpy", "ndim", "shape", "size", "stack", "unstack",  # not from tensor to tensor
    "hard_silu", "hard_swish", "mish",  # Keras refuses them between layers
}  # fmt: skip
FUNCTIONS = [
    (module, name)
    for module in ("ops", "activations")
    for name in getattr(pynet, module).__all__
    if takes_one_tensor(getattr(getattr(pynet, module), name)) and name not in NO_STEPS
]


@pytest.mark.parametrize(("module", "name"), FUNCTIONS)
def test_a_function_is_as_many_steps_as_in_keras(module, name):
    def order(library):
        x, dense = library.Input((3, 3)), library.layers.Dense
        rungs = [x]
        for number in range(4):
            rungs.append(dense(3, name=f"rung_{number}")(rungs[-1]))
        probe = dense(3, name="probe")(x)
        probe = probe[0] if name == "diag" else probe
        axis = [1] if name in ("cumprod", "cumsum", "prod") else []
        end = getattr(getattr(library, module), name)(probe, *axis)
        return [layer.name for layer in library.Model(x, [rungs[-1], end]).layers[1:]]

    assert order(pynet) == order(keras)
