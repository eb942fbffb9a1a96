"""A lambda is stored as the operations that it applies, so loading it needs no code."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pynet
from pynet import layers, ops
from tests.training.common import assert_same_bits, normal, stack

X = normal(12, 4, 3)
TABLE = np.arange(3.0)
PARTS = {
    "product": lambda: layers.Lambda(lambda v: v * 2),
    "array": lambda: layers.Lambda(lambda v: v[:, ::-1] + TABLE),
    "sizes": lambda: layers.Lambda(lambda v: ops.reshape(v, (ops.shape(v)[0], -1, 3)) / v.shape[1]),
    "arguments": lambda: layers.Lambda(lambda v, n: v**n, arguments={"n": 2}),
    "mode": lambda: layers.Lambda(lambda v, training: v + 1 if training else v),
    "noise": lambda: layers.Lambda(lambda v: v + pynet.random.normal(ops.shape(v))),
    "noise of one shape": lambda: layers.Lambda(lambda v: v + pynet.random.uniform((3,))),
    "partial": lambda: layers.Lambda(functools.partial(ops.clip, x_min=0, x_max=1)),
    "activation": lambda: layers.Dense(3, lambda v: pynet.activations.relu(v, max_value=0.5)),
}


@pytest.mark.parametrize("make", PARTS.values(), ids=PARTS)
def test_it_predicts_and_trains_as_before(make, reloaded):
    model = stack(layers.Dense(3), make(), shape=(4, 3))
    copy = reloaded(reloaded(model))
    assert_array_equal(copy.predict(X), model.predict(X))
    for each in model, copy:
        each.fit(X, X, batch_size=5, verbose=0)
    assert_same_bits(copy.get_weights(), model.get_weights())


def test_one_with_several_inputs_and_shapes(reloaded):
    a, b = pynet.Input((4, 3)), pynet.Input((3,))
    shared = layers.Lambda(lambda pair: [pair[0] - pair[1], pair[0] * pair[0].ndim])
    model = pynet.Model([a, b], [*shared([a, 2 * a]), *shared([b, b])])
    assert_same_bits(reloaded(model).predict([X, X[:, 0]]), model.predict([X, X[:, 0]]))


def test_it_takes_other_sizes_unless_it_has_read_them(reloaded):
    free, bound = (pynet.Sequential([PARTS[name]()]) for name in ("product", "sizes"))
    for model in free, bound:
        model.predict(X)
    assert_array_equal(reloaded(free).predict(X[:, :2]), 2 * X[:, :2])
    with pytest.raises(ValueError, match="not saved for such shapes"):
        reloaded(bound).predict(X[:, :2])


@pytest.mark.parametrize(
    "function",
    [lambda v: v + np.arange(10.0)[: v.shape[1], None], lambda v: v if v.shape[1] == 1 else -v],
)
def test_one_that_reads_a_varying_size_as_a_number_is_refused(function, reloaded):
    with pytest.raises(ValueError, match=r"must use ops\.shape"):
        reloaded(stack(layers.Lambda(function), shape=(None, 1)))


@pytest.mark.parametrize("in_lambda", [False, True])
def test_a_slice_up_to_a_varying_size(in_lambda, reloaded):
    x, shorten = pynet.Input((None, 3)), lambda v: v[:, : ops.shape(v)[1] - 1]
    model = pynet.Model(x, (layers.Lambda(shorten) if in_lambda else shorten)(x))
    assert_array_equal(reloaded(model).predict(X), X[:, :-1])
