"""Metrics, gathered over uneven batches, beside SciPy and their formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import pynet
from pynet import graph, layers, losses, metrics, ops

rng = np.random.default_rng(0)
SCORES = rng.normal(size=(101, 4))
NOISY = SCORES + rng.normal(size=SCORES.shape)
P = np.round(special.expit(SCORES), 2) + 0.0025  # equal scores or different bins, for an exact AUC
YES, SAID = NOISY > 0, P > 0.5
CLASSES = NOISY.argmax(1)
RANKS = stats.rankdata(-SCORES, axis=1)[range(101), CLASSES]
F1 = 2 * (YES & SAID).sum(0) / (YES.sum(0) + SAID.sum(0))
R2 = 1 - ((NOISY - SCORES) ** 2).mean(0) / NOISY.var(0)


def auc(labels, scores):
    wins = stats.mannwhitneyu(scores[labels], scores[~labels]).statistic
    return wins / labels.sum() / (~labels).sum()


def evaluate(metric, y_true, y_pred, loss=None, weights=None):
    model = pynet.Sequential([pynet.Input(np.shape(y_pred)[1:]), layers.Identity()])
    model.compile(loss=loss or (lambda _, y_pred: y_pred[:, 0]), weighted_metrics=[metric])
    data = np.array(y_pred), np.array(y_true)
    return model.evaluate(*data, batch_size=16, sample_weight=weights, verbose=0)[1]


CASES = [
    (metrics.BinaryAccuracy(), YES, P, np.mean(YES == SAID)),
    (metrics.BinaryAccuracy(threshold=0), YES, SCORES, np.mean((SCORES > 0) == YES)),
    (metrics.CategoricalAccuracy(), np.eye(4)[CLASSES], SCORES, np.mean(RANKS == 1)),
    (metrics.SparseCategoricalAccuracy(), CLASSES, SCORES, np.mean(RANKS == 1)),
    (metrics.TopKCategoricalAccuracy(2), np.eye(4)[CLASSES], SCORES, np.mean(RANKS <= 2)),
    (metrics.SparseTopKCategoricalAccuracy(3), CLASSES, SCORES, np.mean(RANKS <= 3)),
    (metrics.Precision(), YES, P, YES[SAID].mean()),
    (metrics.Precision([0.8, 0.3]), YES, P, [YES[P > 0.8].mean(), YES[P > 0.3].mean()]),
    (metrics.Recall(class_id=2), YES, P, SAID[YES[:, 2], 2].mean()),
    (metrics.Recall(top_k=2), np.eye(4)[CLASSES], SCORES, np.mean(RANKS <= 2)),
    (metrics.FalseNegatives(), YES, P, np.sum(YES & ~SAID)),
    (metrics.F1Score(threshold=0.5), YES, P, F1),
    (metrics.F1Score("macro"), YES[:, :1], P[:, :1], F1[0]),
    (metrics.AUC(), YES, P, auc(YES, P)),
    (metrics.AUC(multi_label=True), YES, P, np.mean([*map(auc, YES.T, P.T)])),
    (metrics.RootMeanSquaredError(), NOISY, SCORES, np.mean((NOISY - SCORES) ** 2) ** 0.5),
    (metrics.MeanAbsoluteError(), NOISY, SCORES, np.abs(NOISY - SCORES).mean()),
    (metrics.R2Score(), NOISY, SCORES, R2.mean()),
    (metrics.R2Score(None, 3), NOISY, SCORES, 1 - (1 - R2) * 100 / 97),
    (metrics.get(losses.Huber(0.5)), NOISY, SCORES, special.huber(0.5, NOISY - SCORES).mean()),
]
every_case = pytest.mark.parametrize(
    ("metric", "y_true", "y_pred", "expected"), CASES, ids=[case[0].name for case in CASES]
)


@every_case
def test_a_metric_is_exact_in_evaluate_and_on_arrays(metric, y_true, y_pred, expected):
    assert_allclose(evaluate(metric, y_true, y_pred), expected, rtol=1e-5)
    copy = type(metric).from_config(metric.get_config())
    copy.update_state(y_true[:5], y_pred[:5])
    copy.reset_state()
    copy.update_state(y_true[:40], y_pred[:40])
    assert_allclose(copy(y_true[40:], y_pred[40:]), expected, rtol=1e-5)


@every_case
def test_a_whole_weight_counts_as_that_many_copies(metric, y_true, y_pred, expected):
    metric = type(metric).from_config(metric.get_config())
    if isinstance(metric, metrics.R2Score):
        metric.num_regressors = 0  # the adjustment counts rows, not weights
    copies = np.arange(101) % 3
    repeated = evaluate(metric, np.repeat(y_true, copies, 0), np.repeat(y_pred, copies, 0))
    assert_allclose(evaluate(metric, y_true, y_pred, weights=copies), repeated, rtol=1e-5)


@pytest.mark.parametrize("loss", [losses.BinaryCrossentropy(from_logits=True), "hinge"])
@pytest.mark.parametrize(
    "metric",
    ["accuracy", "binary_accuracy", "BinaryAccuracy", "precision", "recall", "auc", "f1_score"],
)
def test_logits_are_judged_at_zero(loss, metric):
    assert_allclose(evaluate(metric, [1, 0], [[0.2], [-1]], loss), 1)


@pytest.mark.parametrize(
    "metric",
    [metrics.Precision(0), metrics.AUC(from_logits=True), metrics.BinaryAccuracy(threshold=0)],
)
def test_a_metric_that_is_set_up_for_logits_gets_logits(metric):
    assert evaluate(metric, [1, 0], [[0.2], [-1]], losses.BinaryCrossentropy(True)) == 1


@pytest.mark.parametrize(
    "metric",
    ["binary_crossentropy", metrics.BinaryCrossentropy(), losses.BinaryCrossentropy(True)],
)
def test_cross_entropy_as_a_metric_follows_a_loss_on_logits(metric):
    expected = np.mean(np.logaddexp(0, np.where(YES, -SCORES, SCORES)))
    assert evaluate(metric, YES, SCORES, losses.BinaryCrossentropy(True)) == pytest.approx(expected)


def test_r2_survives_targets_far_from_zero():
    y_true, y_pred = (np.float32(y + 1e4) for y in (NOISY, SCORES))
    assert evaluate("r2_score", y_true, y_pred) == pytest.approx(R2.mean(), abs=1e-3)


def test_cosine_similarity_by_name_is_positive():
    assert evaluate("cosine_similarity", SCORES, SCORES) == pytest.approx(1)


class Hits(metrics.Metric):
    def __init__(self, name="hits", **kwargs):
        super().__init__(name=name, **kwargs)
        self.hits = self.add_variable(shape=(), initializer="zeros")
        self.rows = self.add_weight(name="rows")

    def update_state(self, y_true, y_pred, sample_weight=None):
        self.hits.assign_add(ops.sum(y_true * (y_pred > 0.5)))
        self.rows.assign_add(ops.shape(y_true)[0])

    def result(self):
        return self.hits / self.rows


class Harmonic(metrics.Metric):
    def __init__(self):
        super().__init__()
        self.parts = metrics.Precision(), metrics.Recall()

    def update_state(self, y_true, y_pred, sample_weight=None):
        for part in self.parts:
            part.update_state(y_true, y_pred, sample_weight)

    def result(self):
        precision, recall = (part.result() for part in self.parts)
        return 2 * precision * recall / (precision + recall)


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (Hits(), np.sum(YES & SAID) / 101),
        (Harmonic(), 2 * np.sum(YES & SAID) / (YES.sum() + SAID.sum())),
        (lambda y_true, y_pred: ops.max(y_pred, -1), P.max(1).mean()),
        (lambda y_true, y_pred: ops.mean(y_pred), P.mean()),
    ],
    ids=["totals", "made of metrics", "function", "function of the batch"],
)
def test_an_own_metric_is_exact_and_starts_afresh(metric, expected):
    evaluate(metric, ~YES, P)
    assert evaluate(metric, YES, P) == pytest.approx(expected)


def test_an_own_metric_never_pairs_every_row_with_every_other():
    assert evaluate(Hits(), [[1], [0]], [[0.9], [0.9]]) == 0.5
    assert evaluate(Hits(), [1, 0], [[0.9], [0.9]]) == 0.5
    with pytest.raises(ValueError, match=r"hits.*pair every row with every other"):
        evaluate(Hits(), [1, 0], [[0.9, 0.1], [0.9, 0.1]])


@pytest.mark.parametrize("column", [lambda p: p, lambda p: p[:, 0], lambda p: ops.squeeze(p, -1)])
def test_an_own_metric_gets_aligned_shapes_or_else_the_given_ones(column):
    class Total(metrics.Metric):
        def __init__(self):
            super().__init__()
            self.rows, self.total = self.add_variable(), self.add_variable()

        def update_state(self, y_true, y_pred):
            self.rows.assign_add(ops.shape(y_true)[0])
            self.total.assign_add(ops.sum(ops.abs(y_true - column(y_pred))))

        def result(self):
            return self.total + 100 * self.rows

    assert evaluate(Total(), [1, 4], [[2], [6]]) == 203


@pytest.mark.parametrize("name", ["AUC", "MeanSquaredError", "R2Score", "Precision"])
def test_batches_of_arrays_share_a_program_and_add_up(name, monkeypatch):
    rng = np.random.default_rng(0)
    batches = rng.integers(2, size=(3, 20, 1)), *rng.random((2, 3, 20, 1))
    metric = metrics.get(name)
    expected = metrics.get(name)(*map(np.concatenate, batches))
    first, *others = zip(*batches, strict=True)
    metric.update_state(*first)
    monkeypatch.delattr(graph.Function, "__init__")  # so that compiling fails
    for batch in others:
        metric.update_state(*batch)
    assert metric.result() == pytest.approx(expected)


def test_a_setting_that_changes_between_batches_of_arrays_applies():
    metric = metrics.BinaryAccuracy()
    assert metric([1], [0.6]) == 1
    metric.threshold = 0.7
    assert metric([1], [0.6]) == 0.5


@pytest.mark.parametrize(
    "make",
    [
        lambda: metrics.F1Score("macro"),
        lambda: metrics.FBetaScore("weighted", beta=2.0),
        lambda: metrics.Recall(class_id=2),
        lambda: metrics.Precision(top_k=2),
        lambda: metrics.AUC(multi_label=True),
        metrics.FalseNegatives,
    ],
)
def test_class_numbers_count_as_their_one_hot_vectors(make):
    p, expected = special.softmax(SCORES, 1), make()(np.eye(4)[CLASSES], special.softmax(SCORES, 1))
    assert make()(CLASSES, p) == expected
    assert evaluate(make(), CLASSES[:, None], p, "sparse_categorical_crossentropy") == expected
    with pytest.raises(ValueError, match="label 4"):
        make()(CLASSES + 1, p)


@pytest.mark.parametrize("labels", [np.arange(10), np.zeros(10), np.full(10, 9)])
def test_a_tie_for_the_top_places_counts_by_chance(labels):
    same = np.full((10, 10), 0.1)
    assert metrics.SparseTopKCategoricalAccuracy(2)(labels, same) == pytest.approx(0.2)
    assert metrics.TopKCategoricalAccuracy(2)(ops.one_hot(labels, 10), same) == pytest.approx(0.2)
    scores = [[3, 1, 1, 0]] * 3
    assert metrics.sparse_top_k_categorical_accuracy([0, 1, 3], scores, 2).tolist() == [1, 0.5, 0]


def test_a_tie_names_one_class_to_an_f_score():
    assert metrics.F1Score()(np.eye(2)[[0, 0, 1]], np.full((3, 2), 0.5)).tolist() == [0.8, 0]


@pytest.mark.parametrize("from_logits", [False, True])
@pytest.mark.parametrize("one_hot", [False, True])
def test_of_two_softmax_units_the_second_is_the_positive_one(one_hot, from_logits):
    y = (np.arange(10) == 3).astype(int)
    kind = losses.CategoricalCrossentropy if one_hot else losses.SparseCategoricalCrossentropy
    model = pynet.Sequential([layers.Identity() if from_logits else layers.Softmax()])
    counts = [metrics.Recall(), metrics.Precision(), metrics.AUC(), metrics.TrueNegatives()]
    model.compile(loss=kind(from_logits=from_logits), metrics=[*counts, metrics.Recall(class_id=0)])
    results = model.evaluate(np.tile([2.0, 0], (10, 1)), np.eye(2)[y] if one_hot else y, verbose=0)
    assert results[1:] == [0, 0, 0.5, 9, 1]


def test_arrays_of_two_softmax_units_must_say_which_is_positive():
    with pytest.raises(ValueError, match="class_id"):
        metrics.Recall()([[1, 0], [0, 1]], [[0.9, 0.1], [0.8, 0.2]])
    assert metrics.Recall()([[1, 0], [0, 1]], [[0.9, 0.3], [0.8, 0.1]]) == 0.5  # two labels


@pytest.mark.parametrize("metric", ["categorical_accuracy", "top_k_categorical_accuracy"])
def test_the_best_of_one_unit_is_refused(metric):
    with pytest.raises(ValueError, match="binary_accuracy"):
        evaluate(metric, YES[:, :1], P[:, :1])


def test_counts_go_on_past_2_to_the_24():
    shape, right = (17, 1024, 1024), np.arange(1024) > 3
    counts = [metrics.TruePositives(), metrics.Precision()]
    model = pynet.Sequential([layers.Identity()])
    model.compile(loss="mae", metrics=counts)
    x, y = np.broadcast_to(np.float32(0.75), shape), np.broadcast_to(right, shape)
    assert model.test_on_batch(x, y)[1:] == [17 * 1024 * 1020, 1020 / 1024]
