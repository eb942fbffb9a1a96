"""Operations that are called on arrays."""

import numpy as np
import pytest

from pynet import graph, ops

REDUCTIONS = "sum", "mean", "var", "std", "max", "min", "argmax", "argmin", "any", "all"


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions_of_many_rows_are_numpy_s(rng, name, axis):
    x = rng.normal(size=(301, 13, 17)).round(2)
    for keepdims in False, True:
        result = getattr(ops, name)(x, axis, keepdims=keepdims)
        expected = getattr(np, name)(x, axis, keepdims=keepdims)
        assert result.shape == expected.shape
        np.testing.assert_allclose(result, expected, atol=1e-10)


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: ops.softmax(x, 0),
        lambda x: ops.log_softmax(x),
        lambda x: ops.logsumexp(x, (0, 2)),
        lambda x: ops.normalize(x, 0),
        lambda x: ops.norm(x),
        lambda x: ops.moments(x, (0, 1))[1],
        lambda x: ops.conv(x, np.ones((3, 3, 5, 2)), 2, "same"),
        lambda x: ops.conv_transpose(x, np.ones((3, 3, 2, 5)), 2),
        lambda x: ops.depthwise_conv(x, np.ones((3, 3, 5, 2))),
        lambda x: ops.max_pool(x, 2),
        lambda x: ops.average_pool(x, 3, padding="same"),
    ],
)
def test_many_rows_give_what_a_graph_of_known_size_does(rng, operation):
    x = rng.normal(size=(67, 14, 15, 5))
    np.testing.assert_allclose(operation(x), operation(graph.constant(x)).eval(), atol=1e-10)


def test_calls_that_differ_only_a_little_keep_their_own_programs():
    x = np.array([1, 2], "int32")
    assert [ops.add(x, n).dtype for n in (1, 1.0, True)] == ["int32", "float32", "int32"]
    assert [np.signbit(ops.multiply(x, n)[0]) for n in (0.0, -0.0)] == [False, True]
    assert (ops.subtract(x, 3).tolist(), ops.subtract(3, x).tolist()) == ([-2, -1], [2, 1])
    square = np.array([[1, 2], [3, 4]])
    assert ops.sum(square, axis=1).tolist() == [3, 7]
    assert ops.sum(square, keepdims=1).tolist() == [[10]]


def test_data_may_be_passed_by_name():
    assert ops.subtract(x2=[1, 2], x1=[5, 5]).tolist() == [4, 3]
    with pytest.raises(TypeError, match=r"subtract.*x2"):
        ops.subtract([1, 2])
