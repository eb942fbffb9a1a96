"""Programs with losses of their own, from several fields, under Keras and pynet."""

import numpy as np

from tests.keras.programs import (
    CLASSES,
    ONE_HOT,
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

# Reinforcement learning.


@same_in_both
def test_ppo_with_advantages_and_old_policy_packed_in_the_targets(lib):
    ops, actor = lib.ops, mlp(lib, 3, "softmax")

    def clipped(y, policy):
        advantage, old, action = y[:, :1], y[:, 1:4], y[:, 4:]
        ratio = ops.exp(ops.log(action * policy + 1e-10) - ops.log(action * old + 1e-10))
        gain = ops.minimum(ratio * advantage, ops.clip(ratio, 0.99, 1.01) * advantage)
        return -ops.mean(gain) + 0.01 * ops.mean(policy * ops.log(policy + 1e-10))

    packed = np.hstack([VALUES[:, None], actor.predict(X, verbose=0), ONE_HOT])
    return trained(actor, clipped, X, packed)


@same_in_both
def test_actor_and_critic_that_share_a_trunk_and_learn_from_each_step(lib):
    state = lib.Input((4,))
    trunk = lib.layers.Dense(5, "relu")(state)
    actor = seeded(lib.Model(state, lib.layers.Dense(3, "softmax")(trunk)))
    critic = seeded(lib.Model(state, lib.layers.Dense(1)(trunk)))
    actor.compile(lib.optimizers.RMSprop(0.01), "categorical_crossentropy")
    critic.compile(lib.optimizers.RMSprop(0.01), "mse")
    for t in range(5):
        target = VALUES[t] + 0.9 * critic.predict_on_batch(X[t + 1 : t + 2])[0]
        advantage = target - critic.predict_on_batch(X[t : t + 1])[0]
        actor.fit(X[t : t + 1], ONE_HOT[t : t + 1] * advantage, verbose=0)
        critic.fit(X[t : t + 1], target, verbose=0)
    return actor.get_weights(), critic.get_weights()


@same_in_both
def test_double_dueling_dqn_with_priorities_and_a_soft_target_network(lib):
    state = lib.Input((4,))
    hidden = lib.layers.Dense(5, "relu")(state)
    value, advantage = lib.layers.Dense(1)(hidden), lib.layers.Dense(3)(hidden)
    online = seeded(lib.Model(state, value + advantage - lib.ops.mean(advantage, 1, keepdims=True)))
    target = lib.models.clone_model(online)
    target.set_weights(online.get_weights())
    online.compile(lib.optimizers.Adam(0.01, clipnorm=1.0), lib.losses.Huber())
    for _ in range(3):
        q, best = np.array(online(X)), np.argmax(online(X2), 1)
        q[range(16), CLASSES] = VALUES + 0.9 * np.array(target(X2))[range(16), best]
        online.train_on_batch(X, q, np.abs(VALUES))
        for slow, fast in zip(target.weights, online.weights, strict=True):
            slow.assign(0.9 * slow + 0.1 * fast)
    return online.get_weights(), target.get_weights()


@same_in_both
def test_q_value_of_the_action_in_the_targets(lib):
    def error(y, q):
        chosen = lib.ops.take_along_axis(q, lib.ops.cast(y[:, :1], "int32"), axis=1)
        return lib.losses.huber(y[:, 1:], chosen)

    return trained(mlp(lib, 3), error, X, np.stack([CLASSES, VALUES], 1))


@same_in_both
def test_policy_and_value_with_a_mask_of_legal_moves(lib):
    state, legal = lib.Input((4,)), lib.Input((3,), dtype="bool")
    hidden = lib.layers.Dense(5, "tanh")(state)
    policy = lib.layers.Softmax(name="pi")(lib.ops.where(legal, lib.layers.Dense(3)(hidden), -1e9))
    model = seeded(
        lib.Model([state, legal], [policy, lib.layers.Dense(1, "tanh", name="v")(hidden)])
    )
    allowed = (ONE_HOT > 0) | (X2[:, :3] > 0)
    visits = allowed / allowed.sum(1, keepdims=True)
    return trained(model, ["categorical_crossentropy", "mse"], [X, allowed], [visits, 2 * YES - 1])


@same_in_both
def test_illegal_moves_at_minus_infinity(lib):
    state, legal = lib.Input((4,)), lib.Input((3,))
    logits = lib.ops.where(legal > 0, lib.layers.Dense(3)(state), -np.inf)
    model, allowed = seeded(lib.Model([state, legal], logits)), np.maximum(ONE_HOT, X2[:, :3] > 0)
    loss = lib.losses.SparseCategoricalCrossentropy(from_logits=True)
    return trained(model, loss, [X, allowed], CLASSES, ["accuracy"])


@same_in_both
def test_ddpg_actor_trained_through_a_frozen_critic(lib):
    actor, state, action = mlp(lib, 2, "tanh"), lib.Input((4,)), lib.Input((2,))
    q = lib.layers.Dense(1)(lib.layers.Dense(4, "tanh")(lib.layers.concatenate([state, action])))
    critic = seeded(lib.Model([state, action], q))
    critic.trainable = False
    both = lib.Model(state, critic([state, actor(state)]))
    return trained(both, lambda _, q: -lib.ops.mean(q), X, np.zeros(16))


@same_in_both
def test_quantile_regression_dqn(lib):
    def quantile_huber(target, quantiles):
        error = target[:, None, :] - quantiles[:, :, None]
        huber = lib.ops.where(lib.ops.abs(error) < 1, error**2 / 2, lib.ops.abs(error) - 0.5)
        tau = (lib.ops.arange(4, dtype="float32")[None, :, None] + 0.5) / 4
        weight = lib.ops.abs(tau - lib.ops.cast(error < 0, "float32"))
        return lib.ops.sum(lib.ops.mean(weight * huber, 2), 1)

    return trained(mlp(lib, 4), quantile_huber, X, X2)


@same_in_both
def test_categorical_dqn_with_targets_for_one_action(lib):
    stack = [mlp(lib, 12), lib.layers.Reshape((3, 4)), lib.layers.Softmax()]
    projected = np.abs(X2) / np.abs(X2).sum(1, keepdims=True)
    model = lib.Sequential([lib.Input((4,)), *stack])
    return trained(model, "categorical_crossentropy", X, ONE_HOT[..., None] * projected[:, None])


# Segmentation.


def unet(lib, classes, activation):
    layers, image = lib.layers, lib.Input((None, None, 2))
    skip = layers.Conv2D(3, 3, padding="same", activation="tanh")(image)
    up = layers.Conv2DTranspose(2, 2, strides=2)(layers.MaxPooling2D()(skip))
    out = layers.Conv2D(classes, 1, activation=activation)(layers.concatenate([skip, up]))
    return seeded(lib.Model(image, out))


def pixelwise(lib, classes, activation=None):
    head = lib.layers.Conv2D(classes, 1, activation=activation)
    return seeded(lib.Sequential([lib.Input((4, 4, 2)), head]))


def dice(lib, y, p):
    y, p = lib.ops.ravel(y), lib.ops.ravel(p)
    return (2 * lib.ops.sum(y * p) + 1) / (lib.ops.sum(y) + lib.ops.sum(p) + 1)


@same_in_both
def test_unet_with_dice_plus_crossentropy(lib):
    def overlap(y, p):
        return dice(lib, y, p)

    def loss(y, p):
        return lib.losses.binary_crossentropy(y, p) + 1 - dice(lib, y, p)

    return trained(unet(lib, 1, "sigmoid"), loss, IMAGES, MASKS > 0, [overlap, "accuracy"])


@same_in_both
def test_focal_tversky_from_class_numbers(lib):
    def loss(y, p):
        y = lib.ops.one_hot(lib.ops.cast(y[..., 0], "int32"), 3)
        hit, miss, false = (lib.ops.sum(x, (1, 2)) for x in (y * p, y * (1 - p), (1 - y) * p))
        return lib.ops.power(1 - (hit + 1) / (hit + 0.7 * miss + 0.3 * false + 1), 0.75)

    labels = REGIONS[..., None].astype("uint8")
    return trained(pixelwise(lib, 3, "softmax"), loss, IMAGES, labels, ["accuracy"])


@same_in_both
def test_generalized_dice_with_an_absent_class(lib):
    def loss(y, p):
        weights = 1 / lib.ops.sum(y, (0, 1, 2)) ** 2
        weights = lib.ops.where(lib.ops.isfinite(weights), weights, 0)
        return 1 - 2 * lib.ops.sum(weights * y * p) / lib.ops.sum(weights * (y + p))

    return trained(pixelwise(lib, 4, "softmax"), loss, IMAGES, np.eye(4)[REGIONS])


@same_in_both
def test_void_pixels_as_a_last_class_that_is_cut_off(lib):
    def loss(y, logits):
        y = lib.ops.one_hot(lib.ops.cast(y, "int32"), 4)[..., :-1]
        return -lib.ops.sum(y * lib.ops.log_softmax(logits)) / lib.ops.sum(y)

    return trained(pixelwise(lib, 3), loss, IMAGES, np.where(IMAGES[..., 1] > 1, 3, REGIONS))


@same_in_both
def test_a_map_of_weights_as_a_second_channel_of_the_targets(lib):
    def loss(y, p):
        return y[..., 1] * lib.losses.binary_focal_crossentropy(y[..., :1], p)

    y = np.concatenate([MASKS, 5 * np.abs(IMAGES[..., 1:])], -1)
    return trained(pixelwise(lib, 1, "sigmoid"), loss, IMAGES, y)


@same_in_both
def test_deep_supervision_with_weights_for_each_pixel(lib):
    layers, image = lib.layers, lib.Input((4, 4, 2))
    hidden = layers.Conv2D(3, 3, padding="same", activation="tanh")(image)
    fine = layers.Conv2D(3, 1, activation="softmax", name="fine")(hidden)
    coarse = layers.Conv2D(3, 2, 2, activation="softmax", name="coarse")(hidden)
    model, y = seeded(lib.Model(image, [fine, coarse])), [REGIONS, REGIONS[:, ::2, ::2]]
    losses, metrics = ["sparse_categorical_crossentropy"] * 2, [["accuracy"], ["accuracy"]]
    model.compile("sgd", losses, [1, 0.5], weighted_metrics=metrics)
    return fitted(model, IMAGES, y, sample_weight=[1.0 + labels for labels in y])


@same_in_both
def test_boundary_loss_on_signed_distances(lib):
    def loss(distance, p):
        inside = lib.ops.cast(distance < 0, "float32")
        return lib.losses.binary_crossentropy(inside, p) + lib.ops.mean(distance * p, -1)

    return trained(pixelwise(lib, 1, "sigmoid"), loss, IMAGES, 4 * IMAGES[..., :1])


@same_in_both
def test_mean_iou_as_a_metric_with_state(lib):
    class MeanIoU(lib.metrics.Metric):
        def __init__(self):
            super().__init__(name="iou")
            self.table = self.add_weight(shape=(3, 3), initializer="zeros", name="table")

        def update_state(self, y_true, y_pred, sample_weight=None):
            true = lib.ops.one_hot(lib.ops.cast(lib.ops.reshape(y_true, [-1]), "int32"), 3)
            said = lib.ops.one_hot(lib.ops.reshape(lib.ops.argmax(y_pred, -1), [-1]), 3)
            self.table.assign_add(lib.ops.transpose(true) @ said)

        def result(self):
            hits = lib.ops.diag(self.table)
            union = lib.ops.sum(self.table, 0) + lib.ops.sum(self.table, 1) - hits
            return lib.ops.mean(hits / union)

    model = pixelwise(lib, 3, "softmax")
    return trained(model, "sparse_categorical_crossentropy", IMAGES, REGIONS, [MeanIoU()])


@same_in_both
def test_images_of_another_size_in_each_batch(lib):
    model = unet(lib, 1, "sigmoid")
    model.compile("sgd", "binary_crossentropy")
    for rows, height, width in [(2, 4, 4), (1, 2, 4), (2, 4, 4)]:
        model.train_on_batch(IMAGES[:rows, :height, :width], MASKS[:rows, :height, :width])
    return model.get_weights()


# Survival analysis.


@same_in_both
def test_concordance_from_all_pairs(lib):
    ops = lib.ops

    def pairs(y):
        return ops.cast(y[:, :1] < y[:, 0], "float32") * y[:, 1:]

    def ranking(y, risk):
        return ops.sum(pairs(y) * ops.softplus(ops.transpose(risk) - risk)) / ops.sum(pairs(y))

    def concordance(y, risk):
        return ops.sum(pairs(y) * (risk > ops.transpose(risk))) / ops.sum(pairs(y))

    return trained(mlp(lib, 1), ranking, X, SURVIVAL, [concordance])


@same_in_both
def test_deepsurv_on_sorted_rows_with_events_in_a_closure(lib):
    order = np.argsort(-TIMES, kind="stable")
    events = EVENTS[order]

    def cox(_, risk):
        log_risk = lib.ops.log(lib.ops.cumsum(lib.ops.exp(risk)))
        return -lib.ops.sum((lib.ops.transpose(risk) - log_risk) * events) / events.sum()

    return trained(mlp(lib, 1), cox, X[order], TIMES[order], batch_size=16)


@same_in_both
def test_cox_with_risk_sets_as_the_targets_of_each_batch(lib):
    def cox(at_risk, risk):
        scores = lib.ops.where(at_risk > 0, lib.ops.transpose(risk), -1e9)
        return lib.ops.logsumexp(scores, 1) - risk[:, 0]

    model = mlp(lib, 1)
    model.compile("sgd", cox)
    for n in 6, 9:
        model.train_on_batch(X[:n], TIMES[:n] >= TIMES[:n, None], EVENTS[:n])
    return model.get_weights()


@same_in_both
def test_discrete_weibull(lib):
    ops = lib.ops

    def scale_and_shape(x):
        return ops.stack([ops.exp(x[..., 0]) + 2, ops.softplus(x[..., 1])], -1)

    def weibull(y, out):
        (time, event), (a, b) = ops.unstack(y, axis=-1), ops.unstack(out, axis=-1)
        before, after = ops.power((time + 1e-35) / a, b), ops.power((time + 1) / a, b)
        return after - event * ops.log(ops.exp(after - before) - 1)

    return trained(mlp(lib, 2, scale_and_shape), weibull, X, SURVIVAL - [1, 0])


@same_in_both
def test_intervals_of_censoring_that_end_at_infinity(lib):
    def interval(y, mean):
        is_open = lib.ops.isinf(y[:, 1:])
        end = lib.ops.where(is_open, 1, lib.ops.sigmoid(lib.ops.where(is_open, 0, y[:, 1:]) - mean))
        return -lib.ops.log(end - lib.ops.sigmoid(y[:, :1] - mean))

    bounds = np.stack([np.log(TIMES), np.where(EVENTS, np.log(TIMES + 1), np.inf)], 1)
    return trained(mlp(lib, 1), interval, X, bounds)


# Metric learning.


def distances(lib, a, b):
    return lib.ops.sqrt(lib.ops.maximum(lib.ops.sum((a - b) ** 2, -1, keepdims=True), 1e-7))


def siamese(lib):
    tower, a, b = mlp(lib, 3), lib.Input((4,)), lib.Input((4,))
    gap = lib.layers.Lambda(lambda pair: distances(lib, *pair), output_shape=(1,))
    return lib.Model([a, b], gap([tower(a), tower(b)]))


def contrastive(lib):
    return lambda y, d: lib.ops.mean((1 - y) * d**2 + y * lib.ops.maximum(1 - d, 0) ** 2)


@same_in_both
def test_siamese_with_a_contrastive_loss(lib):
    def accuracy(y, d):
        return lib.ops.mean(lib.ops.equal(y, lib.ops.cast(d > 0.5, y.dtype)))

    return trained(siamese(lib), contrastive(lib), [X, X2], YES[:, None], [accuracy])


@same_in_both
def test_batch_hard_triplets(lib):
    ops = lib.ops

    def hardest(labels, z):
        labels = ops.reshape(labels, (-1, 1))
        same = ops.cast(ops.equal(labels, ops.transpose(labels)), "float32")
        gram = z @ ops.transpose(z)
        norms = ops.diagonal(gram)
        d = ops.maximum(ops.expand_dims(norms, 1) - 2 * gram + ops.expand_dims(norms, 0), 0)
        positive = ops.max(d * (same - ops.eye(ops.shape(z)[0])), 1)
        return ops.relu(positive - ops.min(d + ops.max(d, 1, keepdims=True) * same, 1) + 0.3)

    model = lib.Sequential([lib.Input((4,)), mlp(lib, 3), lib.layers.UnitNormalization()])
    return trained(model, hardest, X, CLASSES + 1000)


@same_in_both
def test_batch_all_triplets(lib):
    ops = lib.ops

    def every(labels, z):
        labels = ops.reshape(labels, (-1,))
        same = labels[:, None] == labels
        d = ops.sum((z[:, None] - z) ** 2, -1)
        valid = same[:, :, None] & ~same[:, None, :]
        return ops.sum(ops.where(valid, ops.relu(d[:, :, None] - d[:, None] + 0.2), 0)) / 64

    return trained(mlp(lib, 3), every, X, CLASSES)


@same_in_both
def test_triplets_as_consecutive_rows(lib):
    def triplet(_, z):
        gap = distances(lib, z[0::3], z[1::3]) - distances(lib, z[0::3], z[2::3])
        return lib.ops.mean(lib.ops.softplus(gap))

    return trained(mlp(lib, 3), triplet, X[:15], np.zeros(15), batch_size=6)


@same_in_both
def test_n_pairs_with_the_diagonal_as_labels(lib):
    tower, a, b = mlp(lib, 3), lib.Input((4,)), lib.Input((4,))
    model = lib.Model([a, b], lib.ops.einsum("ae,pe->ap", tower(a), tower(b)) / 0.5)
    loss = lib.losses.SparseCategoricalCrossentropy(from_logits=True)
    return trained(model, loss, [X, X2], np.arange(16) % 8, ["accuracy"])


@same_in_both
def test_simclr_on_the_two_halves_of_a_batch(lib):
    ops = lib.ops

    def nt_xent(_, z):
        a, b = ops.split(ops.normalize(z), 2, axis=0)
        labels, logits = ops.arange(ops.shape(a)[0]), ops.matmul(a, ops.transpose(b)) / 0.5
        return lib.losses.sparse_categorical_crossentropy(labels, logits, from_logits=True)

    return trained(mlp(lib, 3), nt_xent, X, np.zeros(16))


@same_in_both
def test_supervised_contrast(lib):
    ops = lib.ops

    class SupCon(lib.losses.Loss):
        def __call__(self, labels, z, sample_weight=None):
            same = ops.cast(ops.equal(ops.expand_dims(labels, -1), labels), "float32")
            targets, logits = same / ops.sum(same, 1, keepdims=True), z @ ops.transpose(z)
            return ops.mean(lib.losses.categorical_crossentropy(targets, logits, from_logits=True))

    return trained(mlp(lib, 3), SupCon(), X, CLASSES)


@same_in_both
def test_arcface_with_labels_as_a_second_input(lib):
    ops = lib.ops

    class ArcMargin(lib.layers.Layer):
        def build(self, shapes):
            self.w = self.add_weight(shape=(shapes[0][-1], 3), regularizer="l2")

        def call(self, inputs):
            cosine = ops.normalize(inputs[0], 1) @ ops.normalize(self.w, 0)
            shifted = cosine * np.cos(0.3) - ops.sqrt(1 - cosine**2) * np.sin(0.3)
            hot = ops.one_hot(inputs[1], 3)
            return 4 * (hot * ops.where(cosine > 0, shifted, cosine) + (1 - hot) * cosine)

    x, label = lib.Input((4,)), lib.Input((), dtype="int32")
    model = seeded(lib.Model([x, label], ops.softmax(ArcMargin()([mlp(lib, 4)(x), label]))))
    return trained(model, "sparse_categorical_crossentropy", [X, CLASSES], CLASSES, ["accuracy"])


@same_in_both
def test_center_loss_with_centers_that_the_layer_moves(lib):
    class Centers(lib.layers.Layer):
        def build(self, _):
            self.centers = self.add_weight((3, 2), "zeros", trainable=False)

        def call(self, inputs, training=False):
            z, hot = inputs
            gap = z - hot @ self.centers
            if training:
                counts = lib.ops.sum(hot, 0)[:, None] + 1
                self.centers.assign_add(0.5 * lib.ops.transpose(hot) @ gap / counts)
            return lib.ops.sum(gap**2, 1, keepdims=True)

    x, hot = lib.Input((4,)), lib.Input((3,))
    z = mlp(lib, 2)(x)
    outputs = [lib.layers.Dense(3, "softmax", name="kind")(z), Centers(name="gap")([z, hot])]
    model, losses = (
        seeded(lib.Model([x, hot], outputs)),
        ["categorical_crossentropy", lambda _, d: d],
    )
    return trained(model, losses, [X, ONE_HOT], [ONE_HOT, np.zeros(16)])


@same_in_both
def test_proxies_that_the_loss_reads_from_the_model(lib):
    model = mlp(lib, 3)
    proxies = model.layers[0].kernel

    def loss(y, z):
        return lib.losses.categorical_crossentropy(y, z @ proxies[:3, :3], from_logits=True)

    return trained(model, loss, X, ONE_HOT)


# Other targets.


@same_in_both
def test_mixture_density(lib):
    def surprise(y, out):
        logits, mean, log_std = lib.ops.split(out, [2, 4], axis=-1)
        z = (lib.ops.reshape(y, (-1, 1)) - mean) * lib.ops.exp(-log_std)
        return -lib.ops.logsumexp(lib.ops.log_softmax(logits) - z**2 / 2 - log_std, -1)

    return trained(mlp(lib, 6), surprise, X, VALUES)


@same_in_both
def test_several_quantiles_of_one_target(lib):
    def pinball(y, p):
        q = np.array([0.1, 0.5, 0.9], "float32")
        return lib.ops.mean(lib.ops.maximum(q * (y - p), (q - 1) * (y - p)), -1)

    return trained(mlp(lib, 3), pinball, X, VALUES[:, None])


@same_in_both
def test_ordinal_levels_with_one_score_and_several_thresholds(lib):
    class Thresholds(lib.layers.Layer):
        def build(self, _):
            self.steps = self.add_weight((2,), "ones")

        def call(self, score):
            return score - lib.ops.cumsum(lib.ops.softplus(self.steps))

    def coral(y, logits):
        levels = lib.ops.cast(lib.ops.reshape(y, (-1, 1)) > lib.ops.arange(2), "float32")
        return lib.losses.binary_crossentropy(levels, logits, from_logits=True)

    return trained(lib.Sequential([lib.Input((4,)), mlp(lib, 1), Thresholds()]), coral, X, CLASSES)


@same_in_both
def test_tasks_with_missing_targets_of_nan_and_minus_one(lib):
    def known_mse(y, p):
        return lib.losses.mean_squared_error(lib.ops.where(lib.ops.isnan(y), p, y), p)

    def known_bce(y, p):
        known = lib.ops.cast(lib.ops.not_equal(y, -1), "float32")
        return lib.losses.binary_crossentropy(y * known, p * known)

    model = heads(lib, size=(2,), tags=(2, "sigmoid"))
    y = [np.where(X[:, :2] > 0.5, np.nan, X2[:, :2]), np.where(X[:, 2:] > 0.5, -1, X2[:, 2:] > 0)]
    return trained(model, [known_mse, known_bce], X, y)


@same_in_both
def test_distillation_with_labels_and_logits_side_by_side(lib):
    def loss(y, logits):
        soft = lib.losses.KLDivergence()(lib.ops.softmax(y[:, 3:] / 3), lib.ops.softmax(logits / 3))
        return 9 * soft + lib.losses.CategoricalCrossentropy(from_logits=True)(y[:, :3], logits)

    def accuracy(y, logits):
        return lib.metrics.categorical_accuracy(y[:, :3], logits)

    y = np.hstack([ONE_HOT, mlp(lib, 3, seed=1).predict(X, verbose=0)])
    return trained(mlp(lib, 3), loss, X, y, [accuracy])


@same_in_both
def test_zero_inflated_counts(lib):
    def surprise(y, out):
        zero, rate = lib.ops.sigmoid(out[:, :1]), lib.ops.exp(out[:, 1:])
        some = lib.ops.log1p(-zero) + y * out[:, 1:] - rate
        return -lib.ops.where(y == 0, lib.ops.log(zero + (1 - zero) * lib.ops.exp(-rate)), some)

    return trained(mlp(lib, 2), surprise, X, (TIMES * EVENTS)[:, None])


@same_in_both
def test_sharpe_ratio_of_a_portfolio(lib):
    def loss(returns, shares):
        gains = lib.ops.sum(returns * shares, 1)
        turnover = lib.ops.mean(lib.ops.abs(shares[1:] - shares[:-1]))
        return 0.1 * turnover - lib.ops.mean(gains) / lib.ops.std(gains)

    return trained(mlp(lib, 4, "softmax"), loss, X, X2)


# Losses that depend on the shape of a batch, or on its weights.


def flat_scores(lib):
    x = lib.Input((4,))
    return lib.Model(x, lib.ops.squeeze(mlp(lib, 1)(x), -1))


@same_in_both
def test_ranknet_on_flat_scores(lib):
    def ranknet(y, score):
        better = lib.ops.cast(y[:, None] > y[None, :], "float32")
        return lib.ops.mean(better * lib.ops.softplus(score[None, :] - score[:, None]))

    return trained(flat_scores(lib), ranknet, X, VALUES)


@same_in_both
def test_a_loss_class_that_takes_a_softmax_over_flat_targets(lib):
    class Weighted(lib.losses.Loss):
        def call(self, returns, p):
            return -lib.ops.sum(lib.ops.softmax(returns) * lib.ops.log(p[:, 0]))

    return trained(mlp(lib, 1, "sigmoid"), Weighted(), X, VALUES)


@same_in_both
def test_a_fixed_batch_size_in_the_loss(lib):
    def spread(_, z):
        return lib.ops.mean((z @ lib.ops.transpose(z) - np.eye(8, dtype="float32")) ** 2)

    return trained(mlp(lib, 3), spread, X, VALUES)
