"""How targets meet predictions: what is refused, and what must not be."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pynet
from pynet import layers, losses, ops

X = np.random.default_rng(0).normal(size=(3, 4, 2)).astype("float32")
SPARSE, BINARY = "sparse_categorical_crossentropy", "binary_crossentropy"


def evaluate(loss, y_true, y_pred, **kwargs):
    model = pynet.Sequential([pynet.Input(np.shape(y_pred)[1:]), layers.Identity()])
    model.compile(loss=loss, **kwargs)
    return model.evaluate(np.array(y_pred), np.array(y_true), verbose=0)


def compiled(loss, *stack):
    model = pynet.Sequential([pynet.Input((4, 2)), *stack])
    model.compile("sgd", loss)
    return model


def own_squared_error(y_true, y_pred):
    return ops.mean((y_true - y_pred) ** 2, axis=-1)


class OwnSquaredError(losses.Loss):
    def call(self, y_true, y_pred):
        return (y_true - y_pred) ** 2


@pytest.mark.parametrize("loss", ["mse", "mae", "huber", own_squared_error, OwnSquaredError()])
@pytest.mark.parametrize(("y_true", "y_pred"), [([1, 4], [[1], [4]]), ([[1], [4]], [1, 4])])
def test_a_column_and_a_vector_meet_row_by_row(loss, y_true, y_pred):
    assert evaluate(loss, y_true, y_pred) == 0
    assert losses.get(loss)(y_true, y_pred) == 0


@pytest.mark.parametrize("loss", ["mse", own_squared_error])
def test_rows_never_broadcast_against_columns(loss):
    with pytest.raises(ValueError, match="shape"):
        evaluate(loss, [1, 4], [[1, 1], [4, 4]])


def test_an_own_loss_may_take_a_mean_and_a_variance_for_one_target():
    def gaussian(y_true, y_pred):
        return (y_true - y_pred[:, 0]) ** 2 / y_pred[:, 1]

    assert evaluate(gaussian, [1, 4], [[0, 2], [1, 3]]) == 1.75
    with pytest.raises(ValueError, match="pair every row with every other"):
        evaluate(gaussian, [[1], [4]], [[0, 2], [1, 3]])


def test_an_own_loss_may_compare_all_pairs_of_rows():
    def ranking(y_true, y_pred):
        better, lead = (y[:, 0][:, None] - y[:, 0][None, :] for y in (y_true, y_pred))
        return ops.sum(ops.where(better > 0, ops.relu(-lead), 0), axis=-1)

    assert evaluate(ranking, [1, 4], [[3], [1]]) == 1


def test_an_own_loss_may_mask_missing_targets():
    def masked(y_true, y_pred):
        return ops.sum((ops.where(ops.isnan(y_true), y_pred, y_true) - y_pred) ** 2, axis=-1)

    assert evaluate(masked, [[np.nan, 1], [2, np.nan]], [[5, 0], [5, 5]]) == 5


def test_a_subclass_with_its_own_rule_has_its_own_targets():
    class Shifted(losses.SparseCategoricalCrossentropy):
        def call(self, y_true, y_pred):
            return super().call(y_true - 1, y_pred)

    class Renamed(Shifted):
        pass

    assert evaluate(Renamed(), [2], [[0.5, 0.5]]) == pytest.approx(np.log(2))


@pytest.mark.parametrize("labels", [[0, 1], [-1, 1]])
def test_hinge_takes_either_kind_of_label(labels):
    assert_allclose(evaluate("hinge", labels, [[-2], [0.3]], metrics=["accuracy"]), [0.35, 1], 1e-6)


@pytest.mark.parametrize(
    ("loss", "units", "labels", "message"),
    [
        (SPARSE, 3, [1, 2, 3], r"label 3 at row 2 .* 0\.\.2.*subtract 1"),
        (SPARSE, 3, [0, 1.5, 2], r"label 1\.5 at row 1 .* 0\.\.2"),
        (SPARSE, 3, [0, 1, -1], r"label -1 at row 2 .* 0\.\.2"),
        (SPARSE, 3, np.eye(3), 'use "categorical_crossentropy"'),
        (BINARY, 1, [1, 2, 1], r"label 2 at row 1 .* \[0, 1\]"),
        (BINARY, 1, [1, -1, 1], r"label -1 at row 1 .* \[0, 1\]"),
        ("categorical_crossentropy", 3, [0, 1, 1], 'use "sparse_categorical_crossentropy"'),
        ("kl_divergence", 3, 2 * np.eye(3), r"label 2 at row 0 .* \[0, 1\]"),
        (BINARY, 1, [1, 0, 2.5], r"label 2\.5 at row 2 .* \[0, 1\]"),
        ("categorical_crossentropy", 1, [0, 1, 1], 'Use "binary_crossentropy"'),
        ("hinge", 1, [-1, 0, 1], "label 0 at row 1"),
    ],
)
def test_bad_labels_are_named_before_any_weight_changes(loss, units, labels, message):
    model = compiled(loss, layers.Flatten(), layers.Dense(units, "sigmoid"))
    before = model.get_weights()[0]
    with pytest.raises(ValueError, match=message):
        model.fit(X, np.array(labels), batch_size=1, verbose=0)
    assert_array_equal(model.get_weights()[0], before)
    with pytest.raises(ValueError, match=message):
        losses.get(loss)(labels, model.predict(X))


@pytest.mark.parametrize("loss", [BINARY, "categorical_crossentropy", SPARSE])
@pytest.mark.parametrize(
    "stack",
    [
        lambda: [layers.Dense(2)],
        lambda: [layers.Dense(2, use_bias=False), layers.Flatten()],
        lambda: [layers.Dense(2, "sigmoid"), layers.Dense(2), layers.Activation("linear")],
        lambda: [layers.Conv1D(2, 1, data_format="channels_first")],
        lambda: [layers.Conv1DTranspose(2, 1)],
        lambda: [layers.DepthwiseConv1D(1)],
        lambda: [layers.SeparableConv1D(2, 1)],
    ],
)
def test_cross_entropy_refuses_a_layer_with_no_activation(loss, stack):
    model = compiled(loss, *stack())
    shape = model.predict(X).shape
    with pytest.raises(ValueError, match=r"no activation.*from_logits=True"):
        model.fit(X, np.zeros(shape[:-1] if loss == SPARSE else shape), verbose=0)


@pytest.mark.parametrize("activation", ["softmax", "sigmoid"])
def test_from_logits_refuses_probabilities(activation):
    model = compiled(losses.CategoricalCrossentropy(True), layers.Dense(2, activation))
    with pytest.raises(ValueError, match=f"from_logits=True.*{activation}"):
        model.fit(X, np.full((3, 4, 2), 0.5), verbose=0)


def test_cross_entropy_refuses_a_softmax_over_one_unit():
    model = compiled(BINARY, layers.Dense(1), layers.Lambda(ops.softmax))
    with pytest.raises(ValueError, match="sigmoid"):
        model.fit(X, np.zeros((3, 4, 1)), verbose=0)


@pytest.mark.parametrize(
    "last",
    [
        layers.GlobalAveragePooling1D(),
        layers.Permute((2, 1)),
        layers.Flatten(),
        layers.Reshape((2, 2, 2)),
        layers.Dense(2, None, False, pynet.initializers.Constant([[0.9, 0.1], [0.2, 0.8]])),
    ],
    ids=["averaged", "permuted", "flattened", "reshaped", "mixed"],
)
def test_probabilities_may_be_rearranged_averaged_or_mixed(last):
    model = compiled("categorical_crossentropy", layers.Softmax(), last)
    p = model.predict(X)
    soft = np.random.default_rng(0).random(p.shape)
    expected = -(soft * np.log(p / p.sum(-1, keepdims=True))).sum(-1).mean()
    assert model.evaluate(X, soft, verbose=0) == pytest.approx(expected, 1e-5)


def test_soft_labels_may_exceed_one_by_rounding():
    above = np.nextafter(np.float32(1), 2)
    assert evaluate(BINARY, [above], [[0.5]]) == pytest.approx(np.log(2))


@pytest.mark.parametrize(("loss", "activation"), [(SPARSE, "softmax"), (BINARY, "sigmoid")])
def test_a_confidently_wrong_prediction_keeps_its_loss(loss, activation):
    model = pynet.Sequential([pynet.Input((2,)), layers.Activation(activation)])
    model.compile(loss=loss)
    labels = np.array([0] if loss == SPARSE else [[1, 0]])
    expected = 200 if loss == SPARSE else 100
    assert model.evaluate(np.array([[-100, 100]]), labels, verbose=0) == expected


def test_weights_are_refused_if_the_loss_has_already_averaged_the_rows():
    model = compiled(lambda y_true, y_pred: ops.mean((y_true - y_pred) ** 2), layers.Dense(2))
    with pytest.raises(ValueError, match="one value for each sample"):
        model.fit(X, X, sample_weight=np.arange(3.0), verbose=0)


@pytest.mark.parametrize("loss", [BINARY, "categorical_crossentropy", SPARSE])
@pytest.mark.parametrize("run", ["fit", "evaluate"])
@pytest.mark.parametrize(
    "stack",
    [
        lambda: [layers.Dense(2), layers.Dropout(0.1)],
        lambda: [layers.Dense(2, use_bias=False), layers.GaussianNoise(0.1)],
        lambda: [layers.Conv1D(2, 1), layers.GlobalAveragePooling1D()],
        lambda: [layers.Conv1D(2, 1), layers.MaxPooling1D(), layers.GlobalMaxPooling1D()],
        lambda: [layers.Dense(2, "sigmoid"), layers.BatchNormalization()],
        lambda: [layers.Dense(2, "sigmoid"), layers.BatchNormalization(center=False)],
        lambda: [layers.Dense(2), layers.LayerNormalization(), layers.Rescaling(2)],
    ],
)
def test_cross_entropy_sees_an_unbounded_output_behind_other_layers(loss, run, stack):
    model = compiled(loss, *stack())
    shape = model.predict(X).shape
    with pytest.raises(ValueError, match=r"no activation.*from_logits=True"):
        getattr(model, run)(X, np.zeros(shape[:-1] if loss == SPARSE else shape), verbose=0)


@pytest.mark.parametrize("run", ["fit", "evaluate"])
@pytest.mark.parametrize("last", [layers.Dropout(0.1), layers.AveragePooling1D(1)])
def test_from_logits_sees_probabilities_behind_other_layers(run, last):
    model = compiled(losses.CategoricalCrossentropy(True), layers.Softmax(), last)
    with pytest.raises(ValueError, match=r"from_logits=True.*softmax"):
        getattr(model, run)(X, np.full((3, 4, 2), 0.5), verbose=0)


@pytest.mark.parametrize(
    "stack",
    [
        lambda: [layers.Softmax(), layers.Dropout(0.1), layers.GlobalAveragePooling1D()],
        lambda: [layers.Softmax(), layers.Dropout(0.1), layers.Dense(2, use_bias=False)],
        lambda: [layers.Lambda(lambda z: (ops.softmax(z) + ops.softmax(2 * z)) / 2)],
        lambda: [layers.Lambda(lambda z: z * z / ops.sum(z * z, -1, keepdims=True))],
        lambda: [layers.Lambda(lambda z: z + ops.stop_gradient(ops.softmax(z) - z))],
        lambda: [layers.Lambda(lambda z: ops.clip(z, 0.1, 1))],
    ],
)
def test_outputs_that_may_be_probabilities_train(stack):
    model = compiled("categorical_crossentropy", layers.Dense(2), *stack())
    targets = np.full(model.predict(X).shape, 0.5)
    assert np.isfinite(model.train_on_batch(X, targets) + model.test_on_batch(X, targets))


@pytest.mark.parametrize("column", [lambda p: ops.squeeze(p, -1), lambda p: p[:, 0]])
def test_an_own_loss_that_squeezes_gets_the_targets_as_given(column):
    class Squeezing(losses.Loss):
        def call(self, y_true, y_pred):
            return (y_true - column(y_pred)) ** 2

    assert evaluate(Squeezing(), [1, 4], [[1], [6]]) == 2
    assert Squeezing()([1, 4], [[1], [6]]) == 2


def test_a_contrastive_loss_may_number_the_rows_of_each_batch():
    def contrast(y_true, y_pred):
        rows = ops.arange(ops.shape(y_pred)[0])
        return losses.sparse_categorical_crossentropy(rows, y_pred @ y_true.T, from_logits=True)

    true, predicted = np.random.default_rng(0).normal(size=(2, 40, 3))
    scores = [predicted[part] @ true[part].T for part in (slice(32), slice(32, None))]
    each = np.concatenate([np.log(np.exp(s).sum(1)) - np.diag(s) for s in scores])
    assert evaluate(contrast, true, predicted) == pytest.approx(each.mean(), 1e-5)
