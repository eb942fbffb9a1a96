"""Programs that feed, join or steer models in unusual ways, under Keras and pynet."""

import itertools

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

SPARSE = "sparse_categorical_crossentropy"

# Streams.


@same_in_both
def test_predicting_and_then_learning_each_row_as_the_labels_drift(lib):
    model, said = mlp(lib, 1, "sigmoid"), []
    model.compile(lib.optimizers.Adagrad(0.1), "binary_crossentropy")
    for t in range(16):
        said.append(model.predict_on_batch(X[t : t + 1]))
        model.train_on_batch(X[t : t + 1], np.array([YES[t] if t < 8 else 1 - YES[t]]))
    return said, model.get_weights()


@same_in_both
def test_logs_of_consecutive_single_batches(lib):
    model = mlp(lib, 3, "softmax")
    model.compile("sgd", SPARSE, metrics=["accuracy"])
    return [model.train_on_batch(X[n : n + 4], CLASSES[n : n + 4]) for n in (0, 4, 8)]


@same_in_both
def test_a_stream_whose_first_batch_has_one_class(lib):
    model = mlp(lib, 1, "tanh")
    model.compile("sgd", "mse", metrics=[lib.metrics.BinaryAccuracy(threshold=0.0)])
    for rows in YES == 1, YES == 0:
        model.train_on_batch(X[rows][:4], 2 * YES[rows][:4] - 1)
    return model.get_weights()


@same_in_both
def test_sequences_of_another_length_in_each_batch(lib):
    convolution = lib.layers.Conv1D(3, 2, padding="causal", dilation_rate=2)
    stack = [convolution, lib.layers.GlobalMaxPooling1D(), lib.layers.Dense(1)]
    model = seeded(lib.Sequential([lib.Input((None, 1)), *stack]))
    batches = ((X[:n, :n, None], VALUES[:n]) for n in itertools.cycle([1, 4]))
    return trained(model, "mse", batches, None, steps_per_epoch=2)


@same_in_both
def test_a_head_that_grows_when_a_class_appears(lib):
    model = mlp(lib, 2, "softmax")
    first = trained(model, SPARSE, X, CLASSES % 2)
    kernel, bias = model.layers[-1].get_weights()
    model.pop()
    model.add(lib.layers.Dense(3, "softmax"))
    model.layers[-1].set_weights([np.pad(kernel, [(0, 0), (0, 1)]), np.pad(bias, (0, 1))])
    return first, trained(model, SPARSE, X, CLASSES)


@same_in_both
def test_elastic_weight_consolidation(lib):
    model = mlp(lib, 1)
    anchors = model.get_weights()

    def loss(y, p):
        pairs = zip(model.trainable_weights, anchors, strict=True)
        return lib.losses.huber(y, p) + sum(5 * lib.ops.sum((w - old) ** 2) for w, old in pairs)

    return trained(model, loss, X, VALUES)


@same_in_both
def test_a_rate_that_is_set_between_batches_of_changing_types(lib):
    model = mlp(lib, 3, "softmax")
    model.compile(lib.optimizers.SGD(0.1, momentum=0.9), SPARSE)
    for rate, dtype in [(0.1, "int64"), (0.0, "float32"), (0.05, "uint8")]:
        model.optimizer.learning_rate = rate
        model.train_on_batch(X, CLASSES.astype(dtype), class_weight={0: 2.0, 1: 1.0, 2: 0.0})
    return model.get_weights(), model.optimizer.iterations.numpy()


@same_in_both
def test_a_layer_that_standardizes_by_running_moments(lib):
    class Running(lib.layers.Layer):
        def build(self, shape):
            self.count = self.add_weight((), "zeros", trainable=False)
            self.mean = self.add_weight(shape[1:], "zeros", trainable=False)

        def call(self, x, training=None):
            if training:
                self.count.assign_add(lib.ops.cast(lib.ops.shape(x)[0], "float32"))
                self.mean.assign_add(lib.ops.sum(x - self.mean, 0) / self.count)
            return x - self.mean

    model = lib.Sequential([lib.Input((4,)), Running(), mlp(lib, 1)])
    return trained(model, "mse", X + 3, VALUES, validation_data=(X2, VALUES))


@same_in_both
def test_federated_averaging(lib):
    model = mlp(lib, 1)
    model.compile("sgd", "mse")
    for _ in range(2):
        start, results = model.get_weights(), []
        for rows in slice(8), slice(8, 16):
            model.set_weights(start)
            results.append(fitted(model, X[rows], VALUES[rows])[1])
        model.set_weights([np.mean(each, 0) for each in zip(*results, strict=True)])
    return model.evaluate(X, VALUES, verbose=0), model.get_weights()


@same_in_both
def test_a_generator_that_asks_the_model_for_its_targets(lib):
    model = mlp(lib, 3, "softmax")
    teacher = mlp(lib, 3, "softmax", seed=1)
    batches = ((x, teacher.predict(x, verbose=0)) for x in itertools.cycle([X, X2]))
    return trained(model, "kl_divergence", batches, None, ["accuracy"], steps_per_epoch=2)


# Joined models.


@same_in_both
def test_wasserstein_gan_with_clipped_weights(lib):
    def wasserstein(y, score):
        return lib.ops.mean(y * score)

    generator, critic, ones = mlp(lib, 4), mlp(lib, 1, seed=1), np.ones((16, 1))
    critic.compile(lib.optimizers.RMSprop(0.01), wasserstein)
    both = lib.Sequential([lib.Input((4,)), generator, critic])
    both.compile(lib.optimizers.RMSprop(0.01), wasserstein)
    for _ in range(2):
        critic.trainable = True
        critic.train_on_batch(X, -ones)
        critic.train_on_batch(generator.predict(X2, verbose=0), ones)
        critic.set_weights([np.clip(w, -0.3, 0.3) for w in critic.get_weights()])
        critic.trainable = False
        both.train_on_batch(X2, -ones)
    return both.get_weights()


@same_in_both
def test_auxiliary_discriminator_that_gives_fakes_no_class(lib):
    model = heads(lib, real=(1, "sigmoid"), kind=(3, "softmax"))
    model.compile("sgd", ["binary_crossentropy", SPARSE])
    y, weights = [0.95 * YES, CLASSES], [np.ones(16), 2 * YES]
    return model.train_on_batch(X, y, weights, return_dict=True), model.get_weights()


@same_in_both
def test_gradient_reversal_for_domain_adaptation(lib):
    x = lib.Input((4,))
    z = lib.layers.Dense(5, "tanh")(x)
    domain = lib.layers.Dense(1, "sigmoid", name="domain")(lib.ops.stop_gradient(2 * z) - z)
    model = lib.Model(x, {"kind": lib.layers.Dense(3, "softmax", name="kind")(z), "domain": domain})
    losses, weights = (
        {"domain": "binary_crossentropy", "kind": SPARSE},
        {"kind": YES, "domain": 1 + YES},
    )
    return trained(
        seeded(model), losses, x=X, y={"kind": CLASSES, "domain": YES}, sample_weight=weights
    )


@same_in_both
def test_autoencoder_with_tied_weights(lib):
    class Tied(lib.layers.Layer):
        def __init__(self, dense):
            super().__init__()
            self.dense = dense

        def call(self, z):
            return lib.ops.matmul(z, lib.ops.transpose(self.dense.kernel))

    encoder = lib.layers.Dense(2, "tanh", kernel_constraint="unit_norm")
    return trained(seeded(lib.Sequential([lib.Input((4,)), encoder, Tied(encoder)])), "mse", X, X)


@same_in_both
def test_output_tied_to_the_embedding_in_a_lambda(lib):
    table, tokens = lib.layers.Embedding(3, 4), lib.Input((2,), dtype="int32")
    mean = lib.layers.GlobalAveragePooling1D()(table(tokens))
    tied = lib.layers.Lambda(lambda h: h @ lib.ops.transpose(table.embeddings), output_shape=(3,))
    model, loss = seeded(lib.Model(tokens, tied(mean))), lib.losses.CategoricalCrossentropy(True)
    return trained(model, loss, np.stack([CLASSES, CLASSES[::-1]], 1), ONE_HOT)


@same_in_both
def test_vector_quantization_with_a_straight_through_gradient(lib):
    ops = lib.ops

    class Quantizer(lib.layers.Layer):
        def build(self, shape):
            self.codes = self.add_weight((5, shape[-1]))

        def call(self, z):
            code = ops.take(
                self.codes, ops.argmin(ops.sum((z[:, None] - self.codes) ** 2, -1), 1), 0
            )
            self.add_loss(ops.mean((code - ops.stop_gradient(z)) ** 2))
            return z + ops.stop_gradient(code - z)

    model = lib.Sequential([lib.Input((4,)), mlp(lib, 2), Quantizer(), lib.layers.Dense(4)])
    return trained(seeded(model), "mse", X, X)


@same_in_both
def test_probes_on_the_inner_layers_of_a_frozen_model(lib):
    base = mlp(lib, 3, "softmax")
    base.trainable = False
    probes = [lib.layers.Dense(1, name=f"p{n}")(x.output) for n, x in enumerate(base.layers)]
    model = seeded(lib.Model(base.inputs[0], probes))
    return trained(model, ["mse", "mae"], X, [VALUES, VALUES])


@same_in_both
def test_mean_teacher_that_a_callback_updates(lib):
    class Pair(lib.Model):
        def __init__(self):
            super().__init__()
            self.student, self.teacher = mlp(lib, 1), mlp(lib, 1, seed=1)
            self.teacher.trainable = False

        def call(self, x):
            self.add_loss(lib.ops.mean((self.student(x) - self.teacher(x)) ** 2))
            return self.student(x)

    class Follow(lib.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            pairs = zip(self.model.teacher.weights, self.model.student.weights, strict=True)
            for slow, fast in pairs:
                slow.assign((slow + fast) / 2)

    return trained(Pair(), "mse", X, VALUES, callbacks=[Follow()])


@same_in_both
def test_learned_weights_of_tasks_in_a_layer_that_takes_the_targets(lib):
    class Uncertainty(lib.layers.Layer):
        def build(self, _):
            self.log_variance = self.add_weight((2,), "zeros")

        def call(self, inputs):
            error = (inputs[0] - inputs[1]) ** 2
            self.add_loss(lib.ops.mean(lib.ops.exp(-self.log_variance) * error + self.log_variance))
            return inputs[1]

    x, y = lib.Input((4,)), lib.Input((2,))
    model = lib.Model([x, y], Uncertainty()([y, mlp(lib, 2)(x)]))
    return trained(model, None, [X, X2[:, :2]], None, batch_size=8)


# Programs at the edge of a check.


@same_in_both
def test_a_loss_object_that_does_not_reduce(lib):
    return trained(mlp(lib, 1), lambda y, p: lib.losses.Huber(reduction=None)(y, p), X, VALUES)


@same_in_both
def test_from_logits_after_a_log_softmax(lib):
    loss = lib.losses.SparseCategoricalCrossentropy(from_logits=True)
    return trained(mlp(lib, 3, "log_softmax"), loss, X, CLASSES, ["accuracy"])


@same_in_both
def test_a_fixed_matrix_of_label_noise_after_the_softmax(lib):
    noise = lib.layers.Dense(3, use_bias=False, trainable=False)
    model = lib.Sequential([lib.Input((4,)), mlp(lib, 3, "softmax"), noise])
    noise.set_weights([0.7 * np.eye(3) + 0.1])
    return trained(model, "categorical_crossentropy", X, ONE_HOT)


@same_in_both
def test_class_weights_beside_mixup(lib):
    y, weights = 0.7 * ONE_HOT + 0.3 * ONE_HOT[::-1], {0: 1.0, 1: 2.0, 2: 3.0}
    return trained(mlp(lib, 3, "softmax"), "categorical_crossentropy", X, y, class_weight=weights)


@same_in_both
def test_counts_as_targets_of_a_softmax(lib):
    counts = np.ceil(np.abs(X2[:, :3]) * 3) + 9 * ONE_HOT
    return trained(mlp(lib, 3, "softmax"), "categorical_crossentropy", X, counts, ["accuracy"])


@same_in_both
def test_rounded_accuracy_of_a_regression_on_grades(lib):
    def exact(y, p):
        return lib.ops.equal(lib.ops.reshape(y, (-1, 1)), lib.ops.round(p))

    return trained(mlp(lib, 1), "mse", X, CLASSES, [exact], validation_split=0.5)


@same_in_both
def test_a_negative_weight_of_a_loss(lib):
    model = heads(lib, value=(1,), secret=(1, "sigmoid"))
    model.compile("sgd", ["mse", "binary_crossentropy"], [1.0, -0.5])
    return fitted(model, X, [VALUES, YES])


@same_in_both
def test_an_entropy_bonus_as_an_activity_regularizer(lib):
    def bonus(p):
        return 0.1 * lib.ops.sum(p * lib.ops.log(p))

    head = lib.layers.Dense(3, "softmax", activity_regularizer=lib.regularizers.L2(0.1))
    head.activity_regularizer = bonus
    return trained(seeded(lib.Sequential([lib.Input((4,)), head])), SPARSE, X, CLASSES)


@same_in_both
def test_a_stream_of_tags_whose_first_row_has_one(lib):
    def loss(y, p):
        return lib.ops.mean(lib.ops.abs(y - p), -1)

    model, tags = mlp(lib, 3, "sigmoid"), np.maximum(ONE_HOT, X[:, :3] > 0)
    model.compile("sgd", loss, metrics=["accuracy"])
    model.train_on_batch(X[:1], ONE_HOT[:1])
    return model.evaluate(X, tags, verbose=0)
