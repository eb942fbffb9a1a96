"""Real ranks against one process. One launch of mpi_cases.py serves all tests of a size."""

import os
import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pynet import layers, runtime
from tests.parallel import mpi_cases as cases
from tests.parallel.launching import ROOT, launch
from tests.training.common import assert_same_bits


@pytest.fixture(scope="module", params=[2, 3], ids="{} ranks".format)
def ranks(request, tmp_path_factory):
    """Give each case's outcomes, in the order of the ranks."""
    folder = tmp_path_factory.mktemp("ranks")
    job = launch(request.param, "-m", "tests.parallel.mpi_cases", folder)
    assert job.returncode == 0, job.stdout + job.stderr
    each = [pickle.loads(path.read_bytes()) for path in sorted(folder.glob("*.pickle"))]
    assert len(each) == request.param
    return {name: [outcomes[name] for outcomes in each] for name in each[0]}


def common(outcomes):
    """Return the outcome of a training, which must have the same bits on all ranks."""
    first, *others = outcomes
    for other in others:
        assert_same_bits(other["weights"] + other["state"], first["weights"] + first["state"])
        assert other["history"] == first["history"]
    return first


def assert_equal_to_rounding(found, expected):
    for a, b in zip(found, expected, strict=True):
        tolerance = 1e-12 if b.dtype == "float64" else 1e-5
        assert_allclose(a, b, tolerance, tolerance / 10)


@pytest.mark.parametrize("name", cases.LIKE_ONE_PROCESS)
def test_ranks_give_the_result_of_one_process(ranks, name, tmp_path):
    found = common(ranks[name])
    expected = cases.outcome(cases.LIKE_ONE_PROCESS[name], cases.Place(tmp_path))
    assert found["steps"] == expected["steps"] > 0
    assert_equal_to_rounding(found["weights"], expected["weights"])
    assert list(found["history"]) == list(expected["history"])
    for figure, values in expected["history"].items():
        assert_allclose(found["history"][figure], values, 1e-5, 1e-6, err_msg=figure)


def test_batch_normalization_uses_each_ranks_own_rows(ranks):
    """So a step is the mean of the steps that one process would make on each rank's rows."""
    outcomes, steps = ranks["batch_normalization"], []
    for rows in np.split(np.arange(12), len(outcomes)):
        model = cases.dense(layers.BatchNormalization(), optimizer=cases.optimizers.SGD(0.5))
        model.train_on_batch(cases.X[rows], cases.Y[rows])
        steps.append(model.get_weights())
    expected = [np.mean(values, 0) for values in zip(*steps, strict=True)]
    found = list(common(outcomes)["weights"])
    del found[5], expected[5]  # the moving variance, which is that of the whole batch
    assert_equal_to_rounding(found, expected)


def test_moving_statistics_are_those_of_whole_batches_even_with_a_row_a_rank(ranks, tmp_path):
    _, _, mean, variance, *_ = common(ranks["moving_statistics"])["weights"]
    expected = cases.moving_statistics(cases.Place(tmp_path)).layers[0]
    assert_allclose(mean, expected.moving_mean.numpy(), 1e-6)
    assert_allclose(variance, expected.moving_variance.numpy(), 1e-3)


def test_an_epoch_over_shards_takes_each_row_once_in_full_batches_and_a_new_order(ranks):
    first, *others = ranks["shuffled_shards"]
    assert others == [first] * len(others)
    assert first[:3] != first[3:]
    for sums in first[:3], first[3:]:
        assert [x.bit_count() for x in sums] == [8, 16, 22]
        assert sums[-1] == 2**22 - 1


def test_callbacks_run_on_every_rank_but_only_the_first_prints_and_writes(ranks):
    (printed, files, epochs), *others = ranks["output"]
    for text in "Epoch 2/3", "Saved", "learning rate of epoch", "Lowered", "Stopped early":
        assert text in printed
    assert files == ["1.pynet", "2.pynet", "log.csv"]
    assert others == [("", [], epochs)] * len(others)


def test_ranks_share_the_cores_unless_they_are_told_how_many_to_use(ranks):
    counts = ranks["threads"]
    cores = min(len(os.sched_getaffinity(0)), runtime._container_cores())
    assert counts == [[max(cores // len(counts), 1), 5]] * len(counts)


def test_a_loss_that_is_infinite_on_one_rank_is_the_same_error_on_all(ranks):
    message, weights = ranks["divergence"][0]
    assert message.startswith("FloatingPointError: training diverged in epoch 1")
    assert 'on the output of layer "only"' in message
    assert "inputs, which reach 1e+30" in message
    assert all(np.isfinite(x).all() for x in weights)
    for other_message, other_weights in ranks["divergence"]:
        assert other_message == message
        assert_same_bits(other_weights, weights)


def test_terminate_on_nan_on_one_rank_ends_training_on_all(ranks):
    (printed, weights), *others = ranks["divergence_that_the_last_rank_allows"]
    assert "training diverged" in printed
    assert all(np.isfinite(x).all() for x in weights)
    for other_printed, other_weights in others:
        assert not other_printed
        assert_same_bits(other_weights, weights)


@pytest.mark.parametrize(
    ("mistake", "text"),
    [
        ("order", "use MPI(sharded=True)"),
        ("one label", "y has other values on rank 1 than on rank 0"),
        ("signs", "x has other values on rank 1"),
        ("sparse", "x has other values on rank 1"),
        ("validation", "validation_data: x has other values on rank 1"),
        ("weighted", "rank 1 has 41 rows in 3 arrays"),
        ("constant", "rank 1 has another step than rank 0"),
        ("rows", "and rank 1 has 40 rows"),
        ("stream", "rank 1 has no more batches"),
        ("batch_size", "agree on batch_size, but rank 0 has 4 and rank 1 has 5"),
        ("epochs", "agree on epochs"),
        ("sharded", "agree on sharded"),
        ("weights", "agree on weights"),
        ("frozen", "rank 1 has another step than rank 0"),
        ("no rows", "no rank has any rows"),
    ],
)
def test_ranks_that_disagree_all_get_an_error(ranks, mistake, text):
    for errors in ranks["disagreements"]:
        assert text in errors[mistake]


def test_data_may_differ_by_rounding(ranks):
    assert not any(errors["rounding"] or errors["types"] for errors in ranks["disagreements"])


def test_the_example_learns_on_two_ranks_and_resumes_on_three(tmp_path):
    example = ROOT / "examples/mpi_digits.py"
    first, again = (launch(count, example, folder=tmp_path).stdout for count in (2, 3))
    assert first.count("Epoch 20/20") == 1
    accuracy = re.search(r"Ranks: 2\n(Test accuracy: ([\d.]+)%\n)", first)
    assert float(accuracy[2]) > 97
    assert again == f"Ranks: 3\n{accuracy[1]}"
