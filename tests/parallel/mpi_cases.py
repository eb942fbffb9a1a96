"""Trainings that run both on ranks and in one process. As a program, it is one of the ranks.

Each takes the `Place` where it runs and returns a trained model, or whatever else it observed.
"""

import contextlib
import functools
import io
import pickle
import sys
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
from scipy import sparse

import pynet
from pynet import callbacks, layers, losses, metrics, ops, optimizers, regularizers
from pynet.parallel import MPI
from tests.layers.cases import DETERMINISTIC, STOCHASTIC, Case, around, unwrap
from tests.training.common import classification, classifier, normal, regression, regressor, stack
from tests.training.own_steps import adversaries, labelled

LIKE_ONE_PROCESS, OTHERS = {}, {}
ROWS, BATCH = 41, 8  # the last batch has one row, so all ranks but one have none
X, Y = regression(ROWS)
_, LABELS = classification(ROWS)
WEIGHTS = np.random.default_rng(1).uniform(0, 3, ROWS) * (np.arange(ROWS) % 4 > 0)
CROSSENTROPY = "sparse_categorical_crossentropy"


class Place(NamedTuple):
    folder: Path
    rank: int = 0
    size: int = 1

    def fit(self, model, *data, sharded=False, **options):
        options = {"batch_size": BATCH, "epochs": 3, "verbose": 0} | options
        model.fit(*data, strategy=MPI(sharded) if self.size > 1 else None, **options)
        return model

    def shard(self, *edges):
        """Return this rank's rows, given where the shards part. The last rank has the rest."""
        bounds = [0, *edges[: self.size - 1], None]
        return slice(bounds[self.rank], bounds[self.rank + 1])

    def only(self, rank, *parts):
        """Return the parts on one rank, counted from the end if negative, and none on others."""
        return list(parts) if self.rank == rank % self.size else []


def like_one_process(case):
    return LIKE_ONE_PROCESS.setdefault(case.__name__, case)


def other(case):
    return OTHERS.setdefault(case.__name__, case)


def dense(*middle, last=1, **options):
    pynet.utils.set_random_seed(0)
    return stack(layers.Dense(4, "tanh"), *middle, layers.Dense(last), **options)


@like_one_process
def own_step_with_two_optimizers(place):
    model = adversaries()
    model.optimizer = model.for_generator  # whose steps are compared
    if place.rank:  # ranks take all of their state from the first
        model.for_critic.learning_rate = 1.0
        model.noise.state.assign([5, 5])
    return place.fit(model, labelled(ROWS)[0])


def on_epoch_end(function):
    callback = callbacks.LambdaCallback(
        on_epoch_end=lambda epoch, _: function(callback.model, epoch)
    )
    return callback


def stop(model, *_):
    model.stop_training = True


def batches(*arrays, sizes):
    return list(zip(*(np.split(x, np.cumsum(sizes))[:-1] for x in arrays), strict=True))


@like_one_process
def sample_and_class_weights(place):
    model = classifier(optimizer="adam", weighted_metrics=["accuracy"])
    options = {"sample_weight": WEIGHTS, "class_weight": {0: 3, 2: 0.5}}
    return place.fit(model, X, LABELS, validation_split=0.2, batch_size=7, **options)


@like_one_process
def averaged_weights_and_accumulated_gradients(place):
    settings = {"use_ema": True, "ema_momentum": 0.8, "gradient_accumulation_steps": 4}
    model = regressor(optimizer=optimizers.Lamb(0.05, **settings))
    return place.fit(model, X, Y, validation_split=0.2, callbacks=[callbacks.SwapEMAWeights(True)])


@like_one_process
def fewer_rows_in_a_batch_than_ranks(place):
    return place.fit(regressor(), X[:5], Y[:5], batch_size=1, sample_weight=WEIGHTS[:5])


@like_one_process
def steps_per_epoch_and_validation_steps(place):
    options = {"validation_data": (X, Y, WEIGHTS), "validation_steps": 2, "validation_freq": 2}
    return place.fit(regressor(), X, Y, steps_per_epoch=4, validation_batch_size=5, **options)


@like_one_process
def convolutions_with_noise(place):
    parts = [
        layers.RandomFlip(),
        layers.RandomTranslation(0.2, 0.2),
        layers.Conv2D(4, 3, activation="relu"),
        layers.SpatialDropout2D(0.2),
        layers.MaxPooling2D(),
        layers.Flatten(),
        layers.Dropout(0.3),
        layers.GaussianNoise(0.1, seed=5),
        layers.LayerNormalization(),
        layers.Dropout(0.3, noise_shape=(1, None)),
        layers.Dense(3, "softmax"),
    ]
    model = stack(*parts, shape=(8, 8, 2), loss=CROSSENTROPY)
    return place.fit(model, normal(ROWS, 8, 8, 2), LABELS)


class FoldsRows(pynet.Layer):
    """Takes each row as two for a while, and stacks results along a new first axis."""

    def call(self, inputs):
        halves = pynet.random.dropout(ops.reshape(inputs, (-1, 2)), 0.3)
        self.add_loss(ops.mean(ops.square(halves)))
        return ops.mean(ops.stack([ops.reshape(halves, (-1, 4)), inputs]), 0)


@like_one_process
def rows_that_change_shape(place):
    return place.fit(dense(FoldsRows()), X, Y)


class Penalizes(pynet.Layer):
    def build(self, shape):
        self.scale = self.add_weight(shape[1:], "ones")

    def call(self, inputs):
        self.add_loss(0.01 * ops.sum(ops.square(inputs)))
        self.add_loss(0.1 * ops.mean(ops.abs(inputs)))
        self.add_loss(0.1 * ops.sum(ops.square(self.scale)))
        return inputs * self.scale


@like_one_process
def regularizers_and_added_losses(place):
    penalties = {"kernel_regularizer": regularizers.L2(0.1), "activity_regularizer": "l1"}
    middle = layers.Dense(4, kernel_constraint="max_norm", **penalties), Penalizes()
    return place.fit(dense(*middle), X, Y, validation_data=(X, Y))


@like_one_process
def a_summed_loss_with_clipping(place):
    optimizer = optimizers.SGD(0.1, momentum=0.9, global_clipnorm=0.5, weight_decay=0.1)
    return place.fit(regressor(optimizer=optimizer, loss=losses.Huber(reduction="sum")), X, Y)


@like_one_process
def a_loss_divided_by_the_sum_of_its_weights(place):
    model = regressor(loss=losses.MeanSquaredError(reduction="mean_with_sample_weight"))
    return place.fit(model, X, Y, sample_weight=WEIGHTS)


class UsesTheBatch(pynet.Layer):
    def call(self, inputs):
        self.add_loss(ops.sqrt(ops.mean(ops.square(inputs))) + ops.max(inputs))
        return inputs - 0.5 * ops.mean(inputs, 0)


@like_one_process
def means_and_maxima_over_the_batch(place):
    return place.fit(dense(UsesTheBatch()), X, Y)


class WorstError(pynet.Metric):
    def __init__(self):
        super().__init__()
        self.worst = self.add_variable()

    def update_state(self, y_true, y_pred):
        self.worst.assign(ops.maximum(self.worst, ops.max(ops.abs(y_true - y_pred))))

    def result(self):
        return self.worst


@like_one_process
def several_outputs_and_metrics(place):
    pynet.utils.set_random_seed(0)
    shared, x = layers.Dense(3, "tanh"), pynet.Input((3,))
    hidden = shared(shared(x))
    outputs = [layers.Dense(1, name="a")(hidden), layers.Dense(1, "sigmoid", name="b")(hidden)]
    model = pynet.Model(x, outputs)
    reported = [[metrics.R2Score(), "mae"], [metrics.AUC(), metrics.Precision(), "accuracy"]]
    model.compile("rmsprop", ["mse", "binary_crossentropy"], [1, 0.3], reported)
    return place.fit(model, X, [Y, Y > 0], validation_data=(X, [Y, Y > 0]))


@like_one_process
def a_metric_that_keeps_a_maximum(place):
    return place.fit(regressor(metrics=[WorstError()]), X, Y)


@like_one_process
def float64(place):
    pynet.utils.set_random_seed(0)
    parts = layers.Dropout(0.2, dtype="float64"), layers.Dense(3, "softmax", dtype="float64")
    model = pynet.Sequential([pynet.Input((3,), dtype="float64"), *parts])
    model.compile("adam", CROSSENTROPY, metrics=["accuracy"])
    return place.fit(model, X, LABELS)


@like_one_process
def a_large_embedding(place):
    words = np.random.default_rng(0).integers(30, size=(ROWS, 2)) * 1000
    parts = layers.Embedding(40_000, 8), layers.Flatten(), layers.Dense(1)
    return place.fit(stack(*parts, shape=(2,), optimizer="adagrad"), words, Y)


@like_one_process
def a_sparse_matrix(place):
    x = sparse.random(ROWS, 50, 0.1, "csr", "float32", np.random.default_rng(0))
    return place.fit(dense(shape=(50,)), x, Y)


@like_one_process
def a_memory_map(place):
    np.save(path := place.folder / f"x{place.rank}.npy", X)
    return place.fit(regressor(), np.load(path, mmap_mode="r"), Y)


@like_one_process
def a_layer_that_a_callback_thaws(place):
    model = regressor(optimizer="adam")
    model.layers[0].trainable = False
    thaw = on_epoch_end(lambda model, _: setattr(model.layers[0], "trainable", True))
    return place.fit(model, X, Y, callbacks=[thaw])


@like_one_process
def other_weights_and_seeds_on_each_rank(place):
    pynet.utils.set_random_seed(place.rank)
    model = pynet.Sequential([layers.Dense(4), layers.Dropout(0.5), layers.Dense(1)])
    model.compile(optimizers.SGD(0.01 * (1 + place.rank)), "mse")
    return place.fit(model, X, Y)


@like_one_process
def callbacks_that_decide(place):
    deciding = [
        callbacks.ReduceLROnPlateau(patience=1, factor=0.5),
        callbacks.EarlyStopping(patience=3, restore_best_weights=True),
    ]
    model = place.fit(regressor(), X, Y, epochs=50, validation_data=(X, -Y), callbacks=deciding)
    assert len(model.history.epoch) < 10
    return model


@like_one_process
def a_rate_set_for_each_batch_on_the_first_rank(place):
    model = regressor()
    hook = callbacks.LambdaCallback(
        on_batch_begin=lambda batch, _: model.optimizer.adjust_learning_rate(0.1 / (1 + batch))
    )
    return place.fit(model, X, Y, callbacks=place.only(0, hook))


@like_one_process
def a_stop_after_an_epoch_on_the_last_rank(place):
    return place.fit(regressor(), X, Y, callbacks=place.only(-1, on_epoch_end(stop)))


@like_one_process
def a_stop_within_an_epoch_on_the_last_rank(place):
    model = regressor()
    hook = callbacks.LambdaCallback(on_batch_end=lambda batch, _: batch == 2 and stop(model))
    return place.fit(model, X, Y, callbacks=place.only(-1, hook), validation_data=(X, Y))


@like_one_process
def a_last_rank_whose_time_is_always_up(place):
    with mock.patch("pynet.parallel.mpi.SLICE_SECONDS", -1 if place.only(-1, True) else 60):
        return place.fit(regressor(), X, Y, validation_data=(X, Y))


@like_one_process
def the_same_batches_for_an_unbuilt_model(place):
    pynet.utils.set_random_seed(place.rank)
    model = pynet.Sequential([layers.Dense(4), layers.Dropout(0.5), layers.Dense(1)])
    model.compile("sgd", "mse")
    data = batches(X, Y, WEIGHTS, sizes=[8, 1, 13])
    return place.fit(model, data, batch_size=None, validation_data=data[:2])


@like_one_process
def unequal_shards_in_one_batch(place):
    own, held = place.shard(30, 31), place.shard(0, 7)
    options = {"sample_weight": WEIGHTS[own], "validation_data": (X[held], Y[held])}
    model = dense(layers.Dropout(0.3), metrics=["mae"])
    return place.fit(model, X[own], Y[own], batch_size=64, shuffle=False, sharded=True, **options)


@like_one_process
def an_empty_shard_on_the_first_rank(place):
    own, options = place.shard(0, 0), {"class_weight": {1: 2}, "validation_split": 0.2}
    return place.fit(classifier(), X[own], LABELS[own], sharded=True, **options)


@like_one_process
def unequal_numbers_of_batches(place):
    first, second = batches(X, Y, sizes=[5, 6, 7]), batches(-X, -Y, sizes=[3])
    together = [tuple(map(np.concatenate, zip(first[0], second[0], strict=True))), *first[1:]]
    data = together if place.size == 1 else [first, second, ()][place.rank]
    return place.fit(regressor(), iter(data), batch_size=None, epochs=1, sharded=True)


@like_one_process
def resuming_from_a_checkpoint_that_only_the_first_rank_loads(place):
    def build():
        return dense(layers.Dropout(0.3), optimizer="adam")

    if place.size == 1:
        return place.fit(place.fit(build(), X, Y, epochs=2), X, Y, initial_epoch=2, epochs=4)
    path = place.folder / "resume.pynet"
    place.fit(build(), X, Y, epochs=2, callbacks=[callbacks.ModelCheckpoint(path)])
    assert path.exists()
    model = pynet.models.load_model(path) if place.rank == 0 else build()
    return place.fit(model, X, Y, initial_epoch=2, epochs=4)


def one_layer(case, place):
    pynet.utils.set_random_seed(0)
    model = around(case.make(pynet), case.shapes, pynet)
    model.compile("sgd", "mse")
    y = normal(7, *model.output_shape[1:])
    return place.fit(model, unwrap(case.arrays(7)), y, batch_size=5, epochs=1)


# The last setting of each layer, which is seldom the plainest.
for layer in {case.name: case for case in DETERMINISTIC + STOCHASTIC}.values():
    if layer.name != "BatchNormalization":
        LIKE_ONE_PROCESS[str(layer)] = functools.partial(one_layer, layer)
LIKE_ONE_PROCESS["Attention with dropout"] = functools.partial(
    one_layer, Case("MultiHeadAttention", [(4, 3), (6, 3)], (2, 3), {"dropout": 0.3})
)


@other
def batch_normalization(place):
    model = dense(layers.BatchNormalization(), optimizer=optimizers.SGD(0.5))
    return place.fit(model, X[:12], Y[:12], batch_size=12, epochs=1, shuffle=False)


@other
def moving_statistics(place):
    model = stack(layers.BatchNormalization(), layers.Dense(1), optimizer=optimizers.SGD(0.0))
    return place.fit(model, X + 100, Y, batch_size=3)


class Sums(metrics.Sum):
    def update_state(self, y_true, y_pred):
        super().update_state(y_true)


@other
def shuffled_shards(place):
    """Each row's target is a bit of its own, so a sum tells which rows a batch had."""
    own, seen = place.shard(15, 16), []
    hook = callbacks.LambdaCallback(on_batch_end=lambda _, logs: seen.append(int(logs["sums"])))
    model = regressor(optimizer=optimizers.SGD(0.0), metrics=[Sums()])
    bits = 2.0 ** np.arange(22)
    place.fit(model, X[:22][own], bits[own], epochs=2, sharded=True, callbacks=[hook])
    return seen


@other
def output(place):
    folder = place.folder / f"rank{place.rank}"
    folder.mkdir()
    epochs = []
    talkative = [
        callbacks.ModelCheckpoint(folder / "saved/{epoch}.pynet", verbose=1),
        callbacks.CSVLogger(folder / "log.csv"),
        callbacks.LearningRateScheduler(lambda _: 0.01, verbose=1),
        callbacks.ReduceLROnPlateau(patience=1, verbose=1),
        callbacks.EarlyStopping(patience=1, verbose=1),
        on_epoch_end(lambda _, epoch: epochs.append(epoch)),
    ]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        place.fit(regressor(), X, Y, verbose=1, validation_data=(X, -Y), callbacks=talkative)
    return printed.getvalue(), sorted(x.name for x in folder.rglob("*.*")), epochs


@other
def threads(place):
    counts = []
    for given in None, 5:
        pynet.set_num_threads(given)
        hook = on_epoch_end(lambda *_: counts.append(pynet.get_num_threads()))
        before = pynet.get_num_threads()
        place.fit(regressor(), X, Y, epochs=1, callbacks=[hook])
        assert pynet.get_num_threads() == before
    pynet.set_num_threads(None)
    return counts


def error_of(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except (ValueError, FloatingPointError) as error:
        return f"{type(error).__name__}: {error}"


@other
def divergence(place):
    """Only the rank with the last row meets an infinite loss."""
    x = np.concatenate([X[:39], [[1e30, 0, 0]]])
    model = stack(layers.Dense(1, name="only"))
    return error_of(place.fit, model, x, Y[:40], shuffle=False), model.get_weights()


@other
def divergence_that_the_last_rank_allows(place):
    model, allowing = regressor(optimizer=optimizers.SGD(1e9)), callbacks.TerminateOnNaN()
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        place.fit(model, X, Y, epochs=20, callbacks=place.only(-1, allowing))
    return printed.getvalue(), model.get_weights()


@other
def disagreements(place):
    rank, frozen = place.rank, regressor()
    frozen.layers[0].trainable = rank == 0
    order = np.random.default_rng(rank).permutation(ROWS)
    stream = batches(X, Y, sizes=[8, 8])[: 1 if rank else 2]
    x, y = regression(100_000)
    relabelled, noise = y.copy(), np.random.default_rng(rank).normal(size=3)
    relabelled[77_777] += rank
    moved = sparse.csr_array(([1.0], ([17], [min(rank, 1)])), X.shape)
    return {
        "one label": error_of(place.fit, regressor(), x, relabelled),
        "signs": error_of(place.fit, regressor(), X * (-1) ** rank, Y),
        "sparse": error_of(place.fit, regressor(), moved, Y),
        "validation": error_of(place.fit, regressor(), X, Y, validation_data=(X + rank, Y)),
        "weighted": error_of(place.fit, regressor(), X, Y, sample_weight=Y**2 if rank else None),
        "constant": error_of(
            place.fit, dense(layers.Lambda(lambda x: x * noise.mean(keepdims=True))), X, Y
        ),
        "types": error_of(place.fit, regressor(), X.astype("f8" if rank else "f4"), Y),
        "order": error_of(place.fit, regressor(), X[order], Y[order]),
        "rows": error_of(place.fit, regressor(), X[rank:], Y[rank:]),
        "rounding": error_of(place.fit, regressor(), X * (1 + 1e-6 * rank), Y),
        "stream": error_of(place.fit, regressor(), stream),
        "batch_size": error_of(place.fit, regressor(), X, Y, batch_size=4 + rank),
        "epochs": error_of(place.fit, regressor(), X, Y, epochs=1 + rank),
        "sharded": error_of(place.fit, regressor(), X, Y, sharded=rank > 0),
        "weights": error_of(place.fit, dense(layers.Dense(2 + rank)), X, Y),
        "frozen": error_of(place.fit, frozen, X, Y),
        "no rows": error_of(place.fit, regressor(), X[:0], Y[:0], sharded=True),
    }


def outcome(case, place):
    """Run a case. Turn a model into all its variables and its history."""
    result = case(place)
    if not isinstance(result, pynet.Model):
        return result
    slots = sorted(result.optimizer.variables, key=lambda x: x.numpy().tobytes())
    counters = [x for layer in result.walk() for x in layer._state]
    return {
        "weights": result.get_weights(),
        "state": [x.numpy() for x in [*slots, *counters]],
        "steps": int(result.optimizer.iterations.numpy()),
        "history": result.history.history,
    }


if __name__ == "__main__":
    here = Place(Path(sys.argv[1]), MPI().rank, MPI().size)
    outcomes = {name: outcome(case, here) for name, case in (LIKE_ONE_PROCESS | OTHERS).items()}
    (here.folder / f"{here.rank}.pickle").write_bytes(pickle.dumps(outcomes))
