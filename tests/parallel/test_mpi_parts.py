"""How rows, cores and steps are divided. None of this starts MPI."""

import itertools

import numpy as np
import pytest

import pynet
from pynet import layers, losses, metrics, ops
from pynet.parallel import copies, shards
from pynet.parallel.cutting import cut
from pynet.parallel.world import share_of_cores
from pynet.training.adapters import Data
from tests.training.common import regression, stack


@pytest.mark.parametrize("sizes", [[5, 5], [0, 7, 0, 1], [100, 1, 1], [3] * 64, [10**12, 7]])
@pytest.mark.parametrize("batches", [1, 3, 8])
def test_the_parts_of_shards_fill_each_batch_and_use_each_row_once(sizes, batches):
    edges = [sum(sizes) * number // batches for number in range(batches + 1)]
    reached = [0] * len(sizes)
    for start, stop in itertools.pairwise(edges):
        before = 0
        for rank, size in enumerate(sizes):
            part = shards.part_of_shard(rank, sizes, start, stop)
            assert part == (reached[rank], part.stop, before, stop - start)
            assert part.stop >= part.start
            assert abs(part.stop - size * stop / sum(sizes)) < 3
            reached[rank], before = part.stop, before + part.stop - part.start
        assert before == stop - start
    assert reached == sizes


@pytest.mark.parametrize(
    ("cores", "quota", "threads"),
    [
        ([range(12)] * 3, 1024, [4, 4, 4]),
        ([range(8)] * 3, 1024, [2, 2, 2]),
        ([range(2)] * 3, 1024, [1, 1, 1]),
        ([range(4), range(4, 12)], 1024, [4, 8]),
        ([range(8), range(8), range(8, 16)], 1024, [4, 4, 8]),
        ([range(64)] * 2, 6, [3, 3]),
    ],
)
def test_ranks_divide_the_cores_that_they_have_in_common(cores, quota, threads):
    sets = list(map(set, cores))
    assert [share_of_cores(own, sets, quota) for own in sets] == threads


@pytest.mark.parametrize("rows", [1, 1000, 2**16, 2**16 + 1, 10**7])
def test_ranks_compare_all_of_an_array_up_to_a_size_and_then_an_even_sample(rows):
    numbers = np.broadcast_to(np.arange(rows, dtype="int32")[:, None], (rows, 1024))
    read = np.concatenate([block[:, 0].copy() for block in copies.blocks(numbers)])
    assert min(rows, 2**15) <= len(read) <= 2**16 + 64
    assert (len(read) == rows) == (rows <= 2**16)
    assert np.diff(read, prepend=0, append=rows).max() <= max(rows // 500, 1)


def pieces_of(*parts, weights=None, **options):
    x, y = regression()
    trainer = stack(layers.Dense(4), *parts, layers.Dense(1), **options)._trainer
    return cut(trainer.examples("fit", Data(x, y, weights), True).step)


def test_an_ordinary_step_needs_one_all_reduce_of_little_more_than_its_gradients():
    parts = layers.BatchNormalization(), layers.Dropout(0.1), layers.Dense(4)
    optimizer = pynet.optimizers.Adam(global_clipnorm=1)
    reported = ["mae", metrics.RootMeanSquaredError()]
    (stage,) = pieces_of(*parts, weights=np.ones(40), optimizer=optimizer, metrics=reported).stages
    assert {(x.kind, x.value.dtype) for x in stage.partials} == {("sum", "float32")}
    gradients, statistics, figures = (
        16 + 8 + 20 + 5,
        4 * 4,
        5,
    )  # the metrics count the rows that are not void
    assert sum(np.prod(x.shape) for x in stage.partials) == gradients + statistics + figures


def test_a_ratio_of_sums_sends_only_its_denominator_ahead():
    loss = losses.MeanSquaredError(reduction="mean_with_sample_weight")
    first, _ = pieces_of(weights=np.ones(40), loss=loss).stages
    assert [x.shape for x in first.partials] == [()]


@pytest.mark.parametrize(
    "rearrange",
    [
        lambda x: ops.reshape(ops.tanh(ops.reshape(x, (-1, 2))), (-1, 4)),
        lambda x: ops.reshape(ops.tanh(ops.ravel(x.T)), (4, -1)).T,
        lambda x: ops.reshape(ops.tanh(ops.tile(x, (3, 1))), (3, -1, 4)).mean(0),
        lambda x: x + ops.tile(x, (3, 1)).mean(0),
    ],
)
def test_rows_may_move_to_other_axes_and_back(rearrange):
    assert pieces_of(layers.Lambda(rearrange)).stages


def remember(x):
    pynet.Variable(np.zeros((8, 4)), trainable=False).assign(x)
    return x


@pytest.mark.parametrize(
    "mix",
    [
        lambda x: ops.flip(x, 0),
        lambda x: x - x[0],
        lambda x: x @ x.T @ x,
        lambda x: ops.softmax(x, 0),
        lambda x: ops.concatenate([x[1:], x[:1]]),
        lambda x: x * ops.arange(ops.shape(x)[0])[:, None],
        lambda x: x * ops.argmax(x, 0),
        lambda x: ops.reshape(x, (4, -1)).T,
        lambda x: ops.reshape(x.T, (-1, 4)),
        lambda x: ops.reshape(ops.tile(x, (2, 1)), (-1, 2, 4)).mean(1),
        lambda x: ops.reshape(ops.tile(x, (2, 1)) * ops.repeat(x, 2, 0), (2, -1, 4)).mean(0),
        lambda x: ops.average_pool(x[None], 3, 1, "same")[0],
        lambda x: ops.conv(x[None], np.ones((3, 4, 4)), padding="same")[0],
        lambda x: ops.take(x, ops.argmax(x, 1) * 0, 0),
        remember,
    ],
)
def test_a_model_that_relates_rows_to_one_another_is_refused(mix):
    with pytest.raises(ValueError, match="MPI divides each batch among the ranks"):
        pieces_of(layers.Lambda(mix))
