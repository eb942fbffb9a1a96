"""Moving averages of the weights and accumulated gradients, which any optimizer can have."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pynet
from pynet import callbacks, constraints, graph, layers, ops, optimizers
from pynet.optimizers import schedules

X = np.random.default_rng(0).normal(size=(20, 3)).astype("float32")
GRADIENTS = np.random.default_rng(1).normal(size=(12, 4))
BOTH = {"use_ema": True, "ema_momentum": 0.7, "gradient_accumulation_steps": 3}


class Momentum(optimizers.Optimizer):
    def update(self, weight, gradient, rate):
        velocity = self.slot(weight, "average")  # a name that the base class must leave free
        new_velocity = 0.5 * velocity + gradient / self.step
        return {velocity: new_velocity, weight: weight - rate * new_velocity}


def network(optimizer):
    pynet.utils.set_random_seed(0)
    model = pynet.Sequential([pynet.Input((3,)), layers.Dense(4, "tanh"), layers.Dense(3)])
    model.compile(optimizer, "mse")
    return model


def flat(model):
    return np.concatenate([weight.ravel() for weight in model.get_weights()])


def fit(model, epochs=2, batch_size=5, **options):
    model.fit(X, X, batch_size, epochs, verbose=0, **{"shuffle": False} | options)
    return flat(model)


def average_of(path, momentum):
    average = path[0]
    for point in path[1:]:
        average = momentum * average + (1 - momentum) * point
    return average


def in_numpy(period, overwrite):
    """Return the weight after each step of `Momentum`, with every setting on, and its average."""
    weight, average, velocity, path = np.ones(4), 0, 0, []
    for step in range(12):
        made, rate = step // period, 0.5 / (1 + step)
        if (step + 1) % period == 0:
            gradient = GRADIENTS[step + 1 - period : step + 1].mean(0).clip(-0.4, 0.4)
            velocity = 0.5 * velocity + gradient / (made + 1)
            weight = weight - rate * (velocity + 0.1 * weight)
        average = 0.7 * average + 0.3 * weight if made else weight
        weight = average if overwrite and (made + 1) % overwrite == 0 else weight
        path.append(weight := np.minimum(weight, 1))
    return path, average


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(("period", "overwrite"), [(1, None), (1, 5), (3, None), (2, 3)])
def test_the_settings_compose_in_an_own_optimizer(period, overwrite, compiled):
    optimizer = Momentum(
        schedules.InverseTimeDecay(0.5, 1, 1),
        weight_decay=0.1,
        clipvalue=0.4,
        use_ema=True,
        ema_momentum=0.7,
        ema_overwrite_frequency=overwrite,
        gradient_accumulation_steps=period if period > 1 else None,
    )
    weight, fed = graph.Variable(np.ones(4)), graph.placeholder(4, "float64")
    weight.constraint = lambda value: ops.minimum(value, 1)
    step = graph.function([fed], (), optimizer.updates([(fed, weight)]))
    path, average = in_numpy(period, overwrite)
    for gradient, expected in zip(GRADIENTS, path, strict=True):
        step(gradient) if compiled else optimizer.apply_gradients([(gradient, weight)])
        assert_allclose(weight.numpy(), expected, rtol=1e-12)
    assert int(optimizer.iterations) == optimizer.iterations.numpy() == 12 // period
    optimizer.finalize_variable_values([weight])
    assert_allclose(weight.numpy(), average, rtol=1e-12)


@pytest.mark.parametrize("name", ["SGD", "AdamW", "Nadam", "Adagrad", "Lamb", "Lion"])
def test_accumulated_batches_are_one_large_batch(name):
    kind = getattr(optimizers, name)
    small = network(kind(0.05, global_clipnorm=0.5, gradient_accumulation_steps=2))
    large = network(kind(0.05, global_clipnorm=0.5))
    assert_allclose(fit(small), fit(large, batch_size=10), atol=1e-6)


def test_fit_ends_on_the_averages_before_callbacks_hear_of_it():
    model, path, seen = network(optimizers.SGD(0.1, use_ema=True, ema_momentum=0.7)), [], []
    watch = callbacks.LambdaCallback(
        on_train_batch_end=lambda *_: path.append(flat(model)),
        on_train_end=lambda _: seen.append(flat(model)),
    )
    assert_allclose(fit(model, callbacks=[watch]), average_of(path, 0.7), atol=1e-6)
    assert_array_equal(seen, [flat(model)])
    assert_array_equal(path[-1], fit(network(optimizers.SGD(0.1))))


@pytest.mark.parametrize("settings", [{"use_ema": True}, {"gradient_accumulation_steps": 2}])
def test_rows_of_a_table_that_a_batch_does_not_name_are_not_left_behind(settings):
    model = pynet.Sequential([pynet.Input((), dtype="int32"), layers.Embedding(5000, 2)])
    model.compile(optimizers.SGD(0.5, **settings), "mse")
    twin, ids = graph.Variable(model.get_weights()[0]), np.arange(6)
    optimizer = optimizers.SGD(0.5, **settings)
    for row in ids:
        gradient = np.zeros((5000, 2))
        gradient[row] = twin.numpy()[row] - 1
        optimizer.apply_gradients([(gradient, twin)])
    optimizer.finalize_variable_values([twin])
    model.fit(ids, np.ones((6, 2)), batch_size=1, shuffle=False, verbose=0)
    assert_allclose(model.get_weights()[0], twin.numpy(), atol=1e-6)


def test_the_average_of_a_layer_that_thaws_late_starts_from_its_weights():
    model = network(optimizers.SGD(0.0, use_ema=True))
    start, model.layers[0].trainable = flat(model), False
    assert_array_equal(fit(model), start)
    model.layers[0].trainable = True
    assert_array_equal(fit(model), start)


def test_before_the_first_step_there_is_no_average_to_take():
    optimizer, weight = optimizers.SGD(use_ema=True), graph.Variable(1.0)
    optimizer.minimize(weight**2)
    weight.assign(5)
    optimizer.finalize_variable_values([weight, graph.Variable(2.0)])
    assert float(weight) == 5


@pytest.mark.parametrize("suffix", ["pynet", "keras"])
@pytest.mark.parametrize("name", ["Adam", "Adagrad", "Lamb", "Lion"])
def test_a_checkpoint_amid_an_accumulation_resumes_bit_for_bit(name, suffix, tmp_path):
    if suffix == "keras":
        pytest.importorskip("h5py")
    model = network(getattr(optimizers, name)(0.05, ema_overwrite_frequency=2, **BOTH))
    hooks = [
        callbacks.SwapEMAWeights(),
        callbacks.ModelCheckpoint(f"{tmp_path}/{{epoch}}.{suffix}"),
    ]
    whole = fit(model, 4, validation_data=(X, X), callbacks=hooks)
    loaded = pynet.models.load_model(tmp_path / f"2.{suffix}")
    assert int(loaded.optimizer.iterations) == 8 // 3
    assert_array_equal(fit(pickle.loads(pickle.dumps(loaded)), 4, initial_epoch=2), whole)
    assert_array_equal(fit(loaded, 4, initial_epoch=2), whole)


def test_an_own_optimizer_resumes_with_its_settings(tmp_path):
    model = network(Momentum(0.1, **BOTH))
    fit(model)
    model.save(tmp_path / "model.pynet")
    loaded = pynet.models.load_model(tmp_path / "model.pynet", {"Momentum": Momentum})
    assert_array_equal(fit(loaded, shuffle=True), fit(model, shuffle=True))


def test_an_own_optimizer_is_not_loaded_as_the_built_in_one_of_its_name(tmp_path):
    class Lion(Momentum):
        pass

    network(Lion(0.1)).save(path := tmp_path / "model.pynet")
    assert type(pynet.models.load_model(path, {"Lion": Lion}).optimizer) is Lion
    with pytest.raises(ValueError, match="Lion"):
        pynet.models.load_model(path)


def test_hogwild_s_workers_all_add_to_the_averages():
    strategy = pynet.parallel.Hogwild(2)
    model = network(optimizers.SGD(0.01, use_ema=True, ema_momentum=0.5))
    before = model.evaluate(X, X, verbose=0)
    fit(model, 20, batch_size=1, strategy=strategy)
    assert model.evaluate(X, X, verbose=0) < before / 4
    assert model.optimizer._state.shared == {"ema_average"}


def test_hogwild_accumulates_only_with_one_worker():
    plain, alone, many = (network(optimizers.Adam(**BOTH)) for _ in range(3))
    assert_array_equal(fit(alone, strategy=pynet.parallel.Hogwild(1)), fit(plain))
    with pytest.raises(ValueError, match=r"gradient_accumulation_steps.*out of order"):
        fit(many, strategy=pynet.parallel.Hogwild(2))


def test_a_constraint_holds_in_every_step_of_an_accumulation():
    weight = graph.Variable(np.array([-1.0, 1.0]))
    weight.constraint = constraints.NonNeg()
    optimizers.SGD(gradient_accumulation_steps=2).apply_gradients([(np.ones(2), weight)])
    assert_array_equal(weight.numpy(), [0, 1])


def averaging():
    return network(optimizers.SGD(0.1, use_ema=True, ema_momentum=0.7))


@pytest.mark.parametrize("swap_on_epoch", [False, True])
def test_swapping_validates_on_the_averages_and_leaves_training_as_it_is(swap_on_epoch):
    model, seen, swap = averaging(), [], callbacks.SwapEMAWeights(swap_on_epoch)
    watch = callbacks.LambdaCallback(on_epoch_end=lambda *_: seen.append(flat(model)))
    final = fit(model, 3, validation_data=(X, X), callbacks=[swap, watch])
    assert_array_equal(final, fit(averaging(), 3))
    fit(shorter := averaging())
    assert model.history.history["val_loss"][1] == pytest.approx(shorter.evaluate(X, X, verbose=0))
    expected = flat(shorter) if swap_on_epoch else fit(network(optimizers.SGD(0.1)))
    assert_array_equal(seen[1], expected)


def test_a_fit_that_stops_early_with_the_weights_swapped_ends_on_the_averages():
    model, swap = averaging(), callbacks.SwapEMAWeights(swap_on_epoch=True)
    stop = callbacks.LambdaCallback(on_epoch_end=lambda *_: setattr(model, "stop_training", True))
    assert_array_equal(fit(model, 5, callbacks=[swap, stop]), fit(averaging(), 1))


def test_predict_borrows_the_averages():
    model = averaging()
    for rows in np.split(X, 4):
        model.train_on_batch(rows, rows)
    own, found = flat(model), model.predict(X, verbose=0, callbacks=[callbacks.SwapEMAWeights()])
    assert_array_equal(flat(model), own)
    model.optimizer.finalize_variable_values(model.trainable_weights)
    assert_array_equal(found, model.predict(X, verbose=0))
    assert not np.array_equal(flat(model), own)


def test_swapping_without_averages_is_refused_before_the_first_step():
    model = network("sgd")
    with pytest.raises(ValueError, match="use_ema=True"):
        fit(model, callbacks=[callbacks.SwapEMAWeights()])
    assert int(model.optimizer.iterations) == 0
