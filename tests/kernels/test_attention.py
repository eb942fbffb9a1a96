"""The kernels of attention and layer normalization, against NumPy and against their bodies."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pynet import graph, ops
from pynet.compiler import plans
from pynet.compiler.cpu.lower_convolutions import RULES
from pynet.ops import attention, normalization
from tests.oracles import finite_differences


def naive(query, key, value, bias=0.0, mask=True, causal=False):
    key, value = (x.repeat(query.shape[2] // x.shape[2], 2) for x in (key, value))
    scores = np.einsum("bthd,bshd->bhts", query, key, dtype="float64") + bias
    is_open = mask & (np.tri(*scores.shape[2:], dtype=bool) | (not causal))
    peaks = np.where(is_open, scores, -1e300).max(-1, keepdims=True)
    weights = np.exp(np.where(is_open, scores - peaks, -np.inf))
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-300)
    return np.einsum("bhts,bshd->bthd", weights, value)


def draw(number, dtype):
    """Return arrays and settings, of sizes around the tiles' 64 queries and 96 keys."""
    rng = np.random.default_rng(number)
    queries, keys = rng.choice([1, 2, 15, 17, 63, 64, 65, 96, 97, 130, 200], 2)
    rows, groups, members = rng.choice([1, 3]), rng.choice([1, 2]), rng.choice([1, 1, 3])
    width, other = rng.choice([1, 4, 7, 16, 33, 70], 2)
    heads = groups * members
    shapes = (queries, heads, width), (keys, groups, width), (keys, groups, other)
    arrays = [(rng.normal(size=(rows, *s)) / width**0.25).astype(dtype) for s in shapes]
    full, settings = (rows, heads, queries, keys), {"causal": number % 2 == 1}
    if number % 3:
        shape = np.where(rng.random(4) < [0.7, 0.3, 0.5, 0.9], full, 1)
        ends = rng.integers(-1, shape[3] + 1, (*shape[:3], 1))
        settings["mask"] = (np.arange(shape[3]) < ends)[..., :: rng.choice([1, -1])].copy()
    if number % 5 == 0:
        settings["bias"] = rng.normal(size=full[1:]).astype(dtype)
    noise = (
        rng.random((rows, heads, 2, queries), "float32"),
        rng.random((rows, heads, keys), "float32"),
    )
    return arrays, settings, noise if number % 4 == 2 else ()


def results(arrays, settings, noise=(), order=1):
    """Return the output and its derivatives."""
    inputs = [graph.placeholder((None, *x.shape[1:]), x.dtype) for x in [*arrays, *noise]]
    bias = attention.bias_of(settings.get("mask"), settings.get("bias"), inputs[0].dtype)
    dropping = attention.Dropping(0.3, *inputs[3:]) if noise else None
    outputs = found = [attention.attend(*inputs[:3], bias, settings["causal"], dropping)]
    for _ in range(order):
        found = graph.grad(sum(ops.sum(ops.sin(y)) for y in found), inputs[:3])
        outputs = outputs + found
    return graph.function(inputs, outputs)(*arrays, *noise)


@pytest.fixture
def without_kernels(monkeypatch, plans_made):
    def remove():
        kinds = attention.Attention, attention.AttentionGradient
        for kind in *kinds, normalization.Rescale, normalization.RescaleGradient:
            monkeypatch.delitem(RULES.table, kind)
        plans._plans.clear()

    return remove


@pytest.mark.parametrize("number", range(30))
def test_attention_matches_numpy_and_its_body(number, isa, without_kernels, plans_made):
    dtype = "float64" if number % 7 == 3 else "float32"
    arrays, settings, noise = draw(number, dtype)
    tolerance = {"float32": 3e-5, "float64": 1e-12}[dtype]
    fused = results(arrays, settings, noise)
    if not noise:
        assert_allclose(fused[0], naive(*arrays, **settings), atol=tolerance)
    without_kernels()
    exact = results([x.astype("float64") for x in arrays], settings, noise)
    kernels = [{x.kernel for x in plan.instructions()} for plan in (plans_made[0], plans_made[-1])]
    assert ["attention_gradient" in x for x in kernels] == [isa != "cuda", False]
    for actual, wanted in zip(fused, exact, strict=True):
        assert_allclose(actual, wanted, atol=tolerance * max(abs(wanted).max(), 1))


@pytest.mark.parametrize("number", range(12))
def test_attention_has_the_same_bits_on_any_threads(number, set_threads):
    arrays, settings, _ = draw(number, "float32")
    arrays = [np.tile(x[:1], (1, 3, 1, 1)) for x in arrays]
    settings, found = {"causal": settings["causal"]}, set()
    for threads in 1, 2, 5:
        set_threads(threads)
        found.add(b"".join(x.tobytes() for x in results(arrays, settings)))
    assert len(found) == 1


@pytest.mark.usefixtures("device")
def test_two_derivatives_of_attention(rng):
    arrays = [rng.normal(size=shape) for shape in [(2, 3, 2, 2), (2, 4, 1, 2), (2, 4, 1, 3)]]
    settings = {
        "causal": True,
        "mask": np.array([0, 1, 0, 1], bool),
    }  # the first query sees nothing
    output, *found = results(arrays, settings, order=2)
    assert not output[:, 0].any()
    first = finite_differences(lambda *x: np.sin(naive(*x, **settings)).sum(), arrays)
    second = finite_differences(
        lambda *x: sum(np.sin(y).sum() for y in results(x, settings)[1:]), arrays
    )
    for actual, wanted in zip(found, [*first, *second], strict=True):
        assert_allclose(actual, wanted, atol=1e-7)


@pytest.mark.usefixtures("device")
def test_the_gradient_of_a_bias(rng):
    query, bias = rng.normal(size=(2, 3, 2, 4)), rng.normal(size=(2, 1, 3))
    x = graph.Variable(bias, "float64")
    output = ops.dot_product_attention(query, query, query, x, is_causal=True)
    (wanted,) = finite_differences(
        lambda b: np.sin(naive(query / 2, query, query, b, causal=True)).sum(), [bias]
    )
    assert_allclose(graph.grad(ops.sum(ops.sin(output)), [x])[0].eval(), wanted, atol=1e-7)


def test_huge_scores_lose_nothing_and_nan_shows(isa, rng):
    query, key, value = rng.normal(size=(3, 1, 150, 1, 4)).astype("float32")
    far = {"causal": False, "bias": np.full(150, -1e9, "float32")}  # as older code masks
    output, _, _, of_value = results([0 * query, key, value], far)
    assert_allclose(output, np.broadcast_to(value.mean(1, keepdims=True), value.shape), atol=1e-6)
    assert_allclose(of_value, np.cos(output), atol=1e-5)
    key[0, 120] = np.nan
    output = ops.dot_product_attention(query, key, value, is_causal=True)
    assert np.isnan(output).all((0, 2, 3)).tolist() == [False] * 120 + [True] * 30


def test_dropout_is_uniform_and_uncorrelated(device, rng):
    zeros, values = np.zeros((1, 300, 1, 1), "float32"), np.eye(300, dtype="float32")[None, :, None]
    noise = rng.random((1, 1, 2, 300), "float32"), rng.random((1, 1, 300), "float32")
    weights = results([zeros, zeros, values], {"causal": False}, noise, order=0)[0][0, :, 0]
    assert_allclose(np.unique(weights), [0, 1 / 300 / 0.7], 1e-3)
    kept = weights > 0
    assert abs(kept.mean() - 0.7) < 0.005
    for matrix in kept, kept.T:  # independent ones give 1 / √300
        assert np.corrcoef(matrix)[np.triu_indices(300, 1)].std() < 1.15 / 300**0.5


def test_training_on_long_sequences_stores_no_scores(plans_made):
    x = graph.placeholder((None, 8192, 1, 4))
    mask = ops.any(ops.not_equal(x, 0), (2, 3))[:, None, None]
    output = ops.dot_product_attention(x, x, x, mask=mask, is_causal=True)
    graph.function([x], graph.grad(ops.sum(output), [x]))(np.ones((1, 8192, 1, 4), "float32"))
    assert sum(max(b.bytes, b.row_bytes) for b in plans_made[-1].buffers) < 8192 * 200


@pytest.mark.parametrize("centers", [True, False])
@pytest.mark.parametrize("width", [1, 3, 16, 17, 100, 9000])
def test_rescaling_matches_numpy_and_its_body(width, centers, isa, rng, without_kernels):
    def run(array):
        x = graph.placeholder((None, *array.shape[1:]), array.dtype)
        outputs = [normalization.rescale(x, (2,), 1e-2, centers)]
        for _ in range(2):
            outputs += graph.grad(ops.sum(ops.sin(outputs[-1])), [x])
        return graph.function([x], outputs)(array)

    array = rng.normal(3, 2, (3, 2, width))
    fused, wide = run(array.astype("float32")), run(array)
    rest = array - centers * array.mean(-1, keepdims=True)
    assert_allclose(wide[0], rest / np.sqrt((rest**2).mean(-1, keepdims=True) + 1e-2), atol=1e-12)
    without_kernels()
    for narrow, actual, wanted in zip(fused, wide, run(array), strict=True):
        assert_allclose(actual, wanted, atol=1e-11)
        assert_allclose(narrow, wanted, atol=1e-5)
    if width == 3:
        for order in 0, 1:
            (slope,) = finite_differences(lambda x, n=order: np.sin(run(x)[n]).sum(), [array])
            assert_allclose(wide[order + 1], slope, atol=1e-7)
