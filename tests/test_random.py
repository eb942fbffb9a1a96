import itertools

import numpy as np
import pytest
from scipy import special, stats

import pynet
from pynet import graph, ops, random

COUNT = 200_000


@pytest.mark.parametrize(
    ("draw", "distribution"),
    [
        (lambda: random.normal(COUNT, 2, 3, seed=1), stats.norm(2, 3)),
        (lambda: random.normal(COUNT, dtype="float64", seed=2), stats.norm()),
        (lambda: random.truncated_normal(COUNT, 2, 3, seed=5), stats.truncnorm(-2, 2, 2, 3)),
        (lambda: random.uniform(COUNT, -1, 4, seed=3), stats.uniform(-1, 5)),
        (lambda: random.randint(COUNT, 0, 2**40, "int64", seed=4), stats.uniform(0, 2**40)),
    ],
)
def test_distribution_and_independence(draw, distribution, isa):
    values = draw().astype("float64")
    assert stats.kstest(values, distribution.cdf).pvalue > 0.001
    for lag in (1, 16):
        assert stats.pearsonr(values[lag:], values[:-lag]).pvalue > 0.001


def test_integers_cover_their_range_evenly():
    values, counts = np.unique(random.randint(COUNT, -2, 5, seed=0), return_counts=True)
    assert values.tolist() == list(range(-2, 5))
    assert stats.chisquare(counts).pvalue > 0.001


def test_uniform_never_rounds_up_to_its_open_end():
    assert random.uniform(COUNT, 1000, 1001, seed=0).max() < 1001


def test_bernoulli():
    shares = random.bernoulli((COUNT, 3), [0, 0.3, 1], seed=0).mean(0, "float64")
    assert shares.tolist() == [0, pytest.approx(0.3, abs=0.004), 1]


def test_truncated_normal_is_the_quantile_of_a_uniform_number(dtype):
    values = random.truncated_normal(COUNT, dtype=dtype, seed=0)
    expected = stats.truncnorm(-2, 2).ppf(random.uniform(COUNT, dtype="float64", seed=0))
    assert values.dtype == dtype
    assert abs(values).max() <= 2
    np.testing.assert_allclose(values, expected, atol=2e-6)


def test_categorical_follows_the_softmax_of_each_row(isa):
    logits = np.float32([[0, 1, -3, 2], [-np.inf, 0.5, -np.inf, 0], [1e9, 1e9, -1e9, 1e9]])
    drawn = random.categorical(logits, COUNT, seed=0)
    assert (drawn.shape, drawn.dtype) == ((3, COUNT), "int32")
    for row, shares in zip(drawn, special.softmax(logits.astype("float64"), 1), strict=True):
        counts, possible = np.bincount(row, minlength=4), shares > 0
        assert not counts[~possible].any()
        assert stats.chisquare(counts[possible], COUNT * shares[possible]).pvalue > 0.001
    assert stats.pearsonr(drawn[0], drawn[1]).pvalue > 0.001


def test_categorical_with_infinite_logits():
    logits = [[-np.inf, -np.inf, -1e30], [0, np.inf, np.inf]]
    drawn = random.categorical(logits, 99, "int64", seed=0)
    assert (drawn.dtype, [*map(set, drawn)]) == ("int64", [{2}, {1, 2}])
    with pytest.raises(ValueError, match=r"categorical: .* not \(3,\)"):
        random.categorical(logits[0], 1)


def test_shuffle_makes_every_order_equally_likely(isa):
    orders = random.shuffle(np.tile(np.arange(4), (COUNT // 4, 1)), 1, seed=0)
    found, counts = np.unique(orders, axis=0, return_counts=True)
    assert found.tolist() == list(map(list, itertools.permutations(range(4))))
    assert stats.chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize("axis", [0, 1])
def test_shuffle_moves_later_axes_as_a_whole(axis):
    x = np.arange(9 * 8 * 3).reshape(9, 8, 3)
    shuffled = random.shuffle(x, axis, seed=0)
    assert (shuffled != x).any()
    np.testing.assert_array_equal(np.sort(shuffled, axis), x, strict=True)
    assert (np.diff(shuffled.reshape(*x.shape[: axis + 1], -1)) == 1).all()


@pytest.mark.parametrize("axis", [0, 1])
def test_the_gradient_of_shuffle_follows_the_same_order(axis, rng):
    x, data = graph.placeholder((None, 5, 2)), rng.standard_normal((9, 5, 2), "float32")
    y = random.shuffle(x, axis, seed=random.SeedGenerator(0))
    np.testing.assert_array_equal(
        graph.function([x], graph.grad(ops.sum(y * y), [x])[0])(data), 2 * data
    )


@pytest.mark.parametrize(
    "draw",
    [
        lambda x, seed: random.categorical(x, 9, seed=seed),
        lambda x, seed: random.shuffle(x, seed=seed),
        lambda x, seed: random.shuffle(x, -1, seed),
        lambda x, seed: random.truncated_normal(ops.shape(x), x, seed=seed),
    ],
)
def test_only_an_integer_seed_repeats_on_arrays_and_in_steps(draw, device, rng):
    x, data = graph.placeholder((None, 7)), rng.standard_normal((20, 7), "float32")
    fixed = graph.function([x], draw(x, 3))
    np.testing.assert_array_equal([fixed(data), fixed(data)], [draw(data, 3)] * 2)
    for seed in None, random.SeedGenerator(3):
        step = graph.function([x], draw(x, seed))
        assert (step(data) != step(data)).any()
        assert (draw(data, seed) != draw(data, seed)).any()


def test_dropout_keeps_the_mean_and_the_type(dtype):
    result = random.dropout(np.ones((COUNT, 2), dtype), 0.75, (None, 1), seed=0)
    assert (result.dtype, set(np.unique(result))) == (dtype, {0, 4})
    assert result.mean() == pytest.approx(1, abs=0.015)
    np.testing.assert_array_equal(*result.T)


def test_the_gradient_of_dropout_uses_the_same_mask():
    x = graph.placeholder((None, 9))
    y = random.dropout(x, 0.5, seed=random.SeedGenerator(0))
    np.testing.assert_array_equal(
        *graph.function([x], [y, *graph.grad(y.sum(), [x])])(np.ones((9, 9)))
    )


def test_seeds():
    def two_draws(seed):
        return [random.normal(5, seed=seed).tolist() for _ in range(2)]

    first, second = two_draws(7)
    assert first == second != two_draws(8)[0]
    first, second = two_draws(random.SeedGenerator(7))
    assert first != second
    assert [first, second] == two_draws(random.SeedGenerator(7))
    pynet.utils.set_random_seed(7)
    first, second = two_draws(None)
    pynet.utils.set_random_seed(7)
    assert first != second
    assert [first, second] == two_draws(None)


@pytest.mark.parametrize(
    "draw",
    [
        lambda size, seed: random.normal(size, 1, stddev=2, seed=seed),
        lambda size, seed: random.uniform(size, -1, 3, "float64", seed),
        lambda size, seed: random.randint(size, 0, 2**40, "int64", seed),
        lambda size, seed: random.bernoulli(shape=size, seed=seed),
    ],
)
def test_draws_with_any_seed_share_a_program_and_equal_those_of_a_graph(draw, monkeypatch):
    x = graph.placeholder((None,))
    expected = draw(ops.shape(x), 5).eval({x: np.zeros(99)})
    draw(99, 4)
    monkeypatch.delattr(graph.Function, "__init__")  # so that compiling fails
    np.testing.assert_array_equal(draw(99, 5), expected, strict=True)
    generator = random.SeedGenerator(1)
    assert len({draw(99, seed).tobytes() for seed in (5, None, None, generator, generator)}) == 5


def test_every_call_and_every_draw_gets_new_numbers():
    x, generator = graph.placeholder((None,)), random.SeedGenerator(0)
    function = graph.function([x], [random.normal(ops.shape(x), seed=generator) for _ in range(2)])
    draws = [*function(np.zeros(10_000)), *function(np.zeros(10_000))]
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(4), atol=0.04)


def test_numbers_depend_on_neither_threads_nor_unknown_sizes(set_threads):
    expected = random.normal((3001, 77), seed=5)
    x = graph.placeholder((None, 77))
    function = graph.function([x], random.normal(ops.shape(x), seed=5))
    for threads in (1, 2, 5):
        set_threads(threads)
        np.testing.assert_array_equal(function(expected), expected)
        np.testing.assert_array_equal(random.normal((3001, 77), seed=5), expected)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: random.normal((-1,)), ValueError, "negative"),
        (lambda: random.uniform(3, dtype="int32"), TypeError, "randint"),
        (lambda: random.randint(3, 2, 2), ValueError, "below maxval"),
        (lambda: random.dropout([1.0], 1), ValueError, "rate"),
        (lambda: random.dropout([1.0], 0.5, (1, 1)), ValueError, "noise_shape"),
    ],
)
def test_mistake_is_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()


def test_a_seeded_block_stands_apart_from_the_global_seed():
    pynet.utils.set_random_seed(1)
    first, second = pynet.random.new_seed(), pynet.random.new_seed()
    with pynet.random.seeded(1):
        assert pynet.random.new_seed() == first
    pynet.utils.set_random_seed(1)
    pynet.random.new_seed()
    with pynet.random.seeded(2):
        assert pynet.random.new_seed() not in (first, second)
    assert pynet.random.new_seed() == second
