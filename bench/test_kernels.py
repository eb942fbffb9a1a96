"""Single operations on NumPy arrays, with the cost of the call and of allocating the result."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from bench.torch_layers import as_parameter, channels_first
from pynet import ops

# The shape that each kind of operand has, for each size.
SHAPES = {
    "small": {
        "matrix": (32, 32),
        "images": (4, 8, 8, 8),
        "filters": (3, 3, 8, 8),
        "depthwise": (3, 3, 8, 1),
    },
    "large": {
        "matrix": (1024, 1024),
        "images": (32, 32, 32, 64),
        "filters": (3, 3, 64, 64),
        "depthwise": (3, 3, 64, 1),
    },
}
# PyTorch gets each kernel in its own order of axes, before the clock starts.
KERNEL_AXES = {"filters": (3, 2, 0, 1), "depthwise": (2, 3, 0, 1)}


def conv(images, kernel):
    groups = images.shape[-1] // kernel.shape[1]
    return F.conv2d(images.movedim(-1, 1), kernel, padding=1, groups=groups).movedim(1, -1)


CASES = {
    "matmul": (ops.matmul, torch.matmul, "matrix", "matrix"),
    "conv": (partial(ops.conv, padding="same"), conv, "images", "filters"),
    "depthwise_conv": (partial(ops.depthwise_conv, padding="same"), conv, "images", "depthwise"),
    "max_pool": (
        partial(ops.max_pool, pool_size=2),
        channels_first(partial(F.max_pool2d, kernel_size=2)),
        "images",
    ),
    "average_pool": (
        partial(ops.average_pool, pool_size=2),
        channels_first(partial(F.avg_pool2d, kernel_size=2)),
        "images",
    ),
    "add": (ops.add, torch.add, "matrix", "matrix"),
    "relu": (ops.relu, torch.relu, "matrix"),
    "exp": (ops.exp, torch.exp, "matrix"),
    "tanh": (ops.tanh, torch.tanh, "matrix"),
    "sigmoid": (ops.sigmoid, torch.sigmoid, "matrix"),
    "softmax": (ops.softmax, partial(F.softmax, dim=-1), "matrix"),
    "sum_rows": (partial(ops.sum, axis=1), partial(torch.sum, dim=1), "matrix"),
    "sum_columns": (partial(ops.sum, axis=0), partial(torch.sum, dim=0), "matrix"),
    "max": (ops.max, torch.max, "matrix"),
    "argmax": (partial(ops.argmax, axis=1), partial(torch.argmax, dim=1), "matrix"),
    "sort": (ops.sort, lambda x: x.sort().values, "matrix"),
    "argsort": (ops.argsort, partial(torch.argsort, stable=True), "matrix"),
    "top_k": (lambda x: ops.top_k(x, 5)[0], lambda x: x.topk(5).values, "matrix"),
    "transpose": (ops.transpose, lambda x: x.T.contiguous(), "matrix"),
}


def as_tensor(array, kind):
    if kind in KERNEL_AXES:
        return as_parameter(array.transpose(KERNEL_AXES[kind])).detach()
    return torch.from_numpy(array)


@pytest.mark.parametrize("contender", ["pynet", "torch"])
@pytest.mark.parametrize("size", SHAPES)
@pytest.mark.parametrize("case", CASES)
def test_kernel(measure, case, size, contender):
    """Kernels, for each call."""
    ours, theirs, *kinds = CASES[case]
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(SHAPES[size][kind], np.float32) for kind in kinds]
    calls = {
        "pynet": partial(ours, *arrays),
        "torch": partial(theirs, *map(as_tensor, arrays, kinds)),
    }
    expected = calls["torch"]().numpy()
    tolerance = 1e-4 * np.abs(expected).max()
    np.testing.assert_allclose(calls["pynet"](), expected, rtol=0, atol=tolerance)
    measure(calls[contender])
