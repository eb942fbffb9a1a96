"""Programs that come close to one of pynet's guards, and give Keras's results."""

import numpy as np

from tests.keras.programs import (
    CLASSES,
    VALUES,
    X2,
    YES,
    X,
    fitted,
    heads,
    mlp,
    same_in_both,
    seeded,
    trained,
)
from tests.training.common import normal

IMAGES = normal(16, 4, 4, 2)
MASKS = (IMAGES[..., :1] > 0.3).astype("float32")
REGIONS = np.digitize(IMAGES[..., 0], [-0.5, 0.5])
TIMES, EVENTS = np.ceil(np.abs(VALUES) * 3), (X2[:, 0] > -0.5).astype("float32")
SURVIVAL = np.stack([TIMES, EVENTS], 1)

SPARSE = "sparse_categorical_crossentropy"


def pixelwise(lib, classes, activation=None):
    head = lib.layers.Conv2D(classes, 1, activation=activation)
    return seeded(lib.Sequential([lib.Input((4, 4, 2)), head]))


def flat_scores(lib):
    x = lib.Input((4,))
    return lib.Model(x, lib.ops.squeeze(mlp(lib, 1)(x), -1))


@same_in_both
def test_listnet_on_flat_scores(lib):
    def listnet(y, score):
        return -lib.ops.sum(lib.ops.softmax(y) * lib.ops.log_softmax(score))

    return trained(flat_scores(lib), listnet, X, VALUES)


@same_in_both
def test_cox_on_flat_scores_of_sorted_rows(lib):
    def cox(event, risk):
        return event * (lib.ops.log(lib.ops.cumsum(lib.ops.exp(risk), axis=-1)) - risk)

    return trained(flat_scores(lib), cox, X, YES)


@same_in_both
def test_correlation_of_flat_scores(lib):
    def loss(y, p):
        return lib.losses.cosine_similarity(y - lib.ops.mean(y), p - lib.ops.mean(p))

    return trained(flat_scores(lib), loss, X, VALUES)


@same_in_both
def test_log_probability_of_the_action_by_two_arrays_of_indices(lib):
    def surprise(action, p):
        rows = lib.ops.arange(lib.ops.shape(p)[0])
        return -lib.ops.log(p[rows, lib.ops.cast(action, "int32")])

    return trained(mlp(lib, 3, "softmax"), surprise, X, CLASSES)


@same_in_both
def test_barlow_twins_with_a_frobenius_norm(lib):
    def loss(_, z):
        a, b = lib.ops.split((z - lib.ops.mean(z, 0)) / lib.ops.std(z, 0), 2, axis=1)
        return lib.ops.norm(lib.ops.transpose(a) @ b / 8 - lib.ops.eye(2), "fro", axis=(0, 1))

    return trained(mlp(lib, 4), loss, X, VALUES)


@same_in_both
def test_freezing_and_compiling_again_in_a_callback(lib):
    model = mlp(lib, 1)
    again = lib.callbacks.LambdaCallback(on_train_end=lambda _: model.compile("sgd", "mae"))
    return trained(model, "mse", X, VALUES, callbacks=[again])


@same_in_both
def test_warm_restarts_with_shrinking_periods(lib):
    model = mlp(lib, 1)
    schedule = lib.optimizers.schedules.CosineDecayRestarts(0.1, 10, t_mul=0.9)
    model.compile(lib.optimizers.SGD(schedule), "mse")
    return fitted(model, X, VALUES)


@same_in_both
def test_void_pixels_that_one_hot_turns_into_zeros(lib):
    def loss(y, p):
        return lib.losses.categorical_crossentropy(lib.ops.one_hot(lib.ops.cast(y, "int32"), 3), p)

    labels = np.where(IMAGES[..., 1] > 1, 255, REGIONS)
    return trained(pixelwise(lib, 3, "softmax"), loss, IMAGES, labels)


@same_in_both
def test_cox_with_a_matrix_of_risk_sets(lib):
    ops = lib.ops

    def cox(y, risk):
        time, event, risk = y[:, 0], y[:, 1], ops.squeeze(risk, -1)
        at_risk = ops.cast(time[None, :] >= time[:, None], "float32")
        return -ops.sum(event * (risk - ops.log(ops.sum(at_risk * ops.exp(risk), 1)))) / 8

    return trained(mlp(lib, 1), cox, X, SURVIVAL)


@same_in_both
def test_cox_with_censoring_as_the_sign_of_the_time(lib):
    ops = lib.ops

    def cox(y, risk):
        time, risk = ops.reshape(y, (-1,)), ops.reshape(risk, (-1,))
        at_risk = ops.abs(time) >= ops.expand_dims(ops.abs(time), 1)
        return ops.where(time > 0, ops.logsumexp(ops.where(at_risk, risk, -np.inf), 1) - risk, 0)

    return trained(mlp(lib, 1), cox, X, TIMES * (2 * EVENTS - 1))


@same_in_both
def test_discrete_hazards_and_their_survival_curve(lib):
    def likelihood(y, p):
        both = lib.ops.concatenate([1 + y[:, :3] * (p - 1), 1 - y[:, 3:] * p], axis=-1)
        return lib.ops.sum(-lib.ops.log(lib.ops.clip(both, lib.backend.epsilon(), None)), -1)

    ends, model = np.arange(1, 4), mlp(lib, 3, "sigmoid")
    y = np.hstack([TIMES[:, None] > ends, (TIMES[:, None] == ends) * EVENTS[:, None]])
    return trained(model, likelihood, X, y), lib.ops.cumprod(model(X), axis=1)


@same_in_both
def test_survival_curve_as_a_running_product_inside_the_model(lib):
    x = lib.Input((4,))
    model = lib.Model(x, lib.ops.cumprod(mlp(lib, 3, "sigmoid")(x), axis=1))
    return trained(model, "binary_crossentropy", X, TIMES[:, None] > np.arange(1, 4))


@same_in_both
def test_a_loss_that_returns_a_plain_zero(lib):
    model = heads(lib, value=(1,), code=(3,))
    return trained(model, ["mse", lambda y, p: 0.0], X, [VALUES, VALUES])


@same_in_both
def test_class_weights_beside_smoothed_binary_labels(lib):
    model, y = mlp(lib, 1, "sigmoid"), 0.9 * YES + 0.05
    return trained(model, "binary_crossentropy", X, y, class_weight={0: 1.0, 1: 3.0})


@same_in_both
def test_a_monitor_that_is_logged_only_every_other_epoch(lib):
    stop = lib.callbacks.EarlyStopping("score", mode="max", patience=1)

    def score(epoch, logs):
        if epoch % 2:
            logs["score"] = -epoch

    callbacks = [lib.callbacks.LambdaCallback(on_epoch_end=score), stop]
    return trained(mlp(lib, 1), "mse", X, VALUES, callbacks=callbacks, epochs=8)


@same_in_both
def test_a_callback_that_replays_old_rows(lib):
    model = mlp(lib, 1)
    replay = lib.callbacks.LambdaCallback(on_epoch_end=lambda *_: model.train_on_batch(X2, YES))
    return trained(model, "mse", X, VALUES, callbacks=[replay])
