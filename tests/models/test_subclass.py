import numpy as np
import pytest

import pynet
from pynet import layers, ops
from tests.training.common import normal, regression


class Perceptron(pynet.Model):
    def __init__(self, units=8, **kwargs):
        super().__init__(**kwargs)
        # Names that a model might be tempted to keep for itself.
        self.network, self.generator = layers.Dense(units, "tanh"), layers.Dropout(0.5)
        self.predictor, self.outputs = layers.Identity(), layers.Dense(1)

    def call(self, x, training=False):
        return self.outputs(self.predictor(self.generator(self.network(x), training=training)))


class Autoencoder(pynet.Model):
    def __init__(self):
        super().__init__()
        self.mean, self.log_variance = layers.Dense(1), layers.Dense(1)
        self.decoder = pynet.Sequential([layers.Dense(4)])
        self.divergence = pynet.metrics.Mean("kl")

    def call(self, x):
        mean, log_variance = self.mean(x), self.log_variance(x)
        code = mean + ops.exp(log_variance / 2) * pynet.random.normal(ops.shape(mean))
        divergence = ops.mean(mean**2 + ops.exp(log_variance) - log_variance - 1) / 2
        self.divergence.update_state(divergence)
        self.add_loss(divergence + ops.mean(ops.sum((self.decoder(code) - x) ** 2, -1)) / 2)
        return code


def test_a_subclass_trains_and_can_be_cloned():
    pynet.utils.set_random_seed(0)
    model, (x, y) = Perceptron(units=16), regression()
    model.compile(pynet.optimizers.Adam(0.03), "mse")
    model.fit(x, y, epochs=60, verbose=0)
    assert model.evaluate(x, y, verbose=0) < y.var() / 10
    clone = pynet.models.clone_model(model)
    clone.build((None, 3))
    clone.set_weights(model.get_weights())
    np.testing.assert_array_equal(clone.predict(x), model.predict(x))


def test_build_lets_summary_show_a_subclass():
    model, lines = Perceptron(), []
    model.build((None, 3))
    model.summary(print_fn=lines.append)
    assert "(None, 8)" in lines[0]
    assert "Total params: 41" in lines[0]


def test_training_mode_draws_new_dropout_masks_around_the_prediction():
    pynet.utils.set_random_seed(0)
    model, x = Perceptron(), normal(4, 3)
    draws = np.stack([model(x, training=True) for _ in range(400)])
    assert draws.std(0).min() > 0.05
    assert np.all(np.abs(draws.mean(0) - model.predict(x)) < 4 * draws.std(0) / 20)
    np.testing.assert_allclose(model(x), model.predict(x), atol=1e-6)


def test_a_variational_autoencoder_reaches_the_known_optimum():
    # With linear maps it is probabilistic PCA, whose posterior variance is 1 / the eigenvalue.
    pynet.utils.set_random_seed(0)
    x = normal(2000, 4) * np.array([3, 1, 1, 1], "float32")
    model = Autoencoder()
    model.compile(pynet.optimizers.Adam(0.01))
    history = model.fit(x, batch_size=200, epochs=450, verbose=0).history
    eigenvalue = np.linalg.eigvalsh(np.cov(x.T))[-1]
    assert np.exp(model.log_variance(x)).mean() == pytest.approx(1 / eigenvalue, rel=0.1)
    assert history["kl"][-1] == pytest.approx(np.log(eigenvalue) / 2, rel=0.1)
    assert np.std(model.predict(x) - model.predict(x)) > 0.3


def test_a_subclass_takes_lists_and_dicts_in_any_order():
    class Difference(pynet.Model):
        def call(self, x):
            return {"gap": x["a"] - x["b"][1], "first": x["b"][0]}

    a, b = normal(5, 2), normal(5, 2, seed=1)
    for x in {"a": a, "b": [a, b]}, {"b": (a, b), "a": a.tolist()}:
        np.testing.assert_equal(Difference().predict(x), {"gap": a - b, "first": a})


def test_bytes_are_read_as_floats_however_the_model_is_run():
    class Centred(pynet.Model):
        def call(self, x):
            return x - 128

    x = np.array([[0, 255]], "uint8")
    assert Centred()(x).tolist() == Centred().predict(x).tolist() == [[-128, 127]]


class WithoutConstructor(pynet.Model):
    def build(self, input_shape):
        self.dense = layers.Dense(2)

    def call(self, x):
        return self.dense(x)


class Tempered(pynet.Model):
    def __init__(self, *args, temperature=1.0, **kwargs):
        super().__init__(*args, **kwargs)
        self.temperature = temperature

    def call(self, x):
        return super().call(x) / self.temperature


def tempered():
    x = pynet.Input((3,))
    return Tempered(x, layers.Dense(2)(x), temperature=4.0)


@pytest.mark.parametrize("make", [WithoutConstructor, tempered])
@pytest.mark.parametrize("way", ["clone", "m.pynet", "m.keras"])
def test_a_subclass_is_made_again_with_weights_of_its_own(make, way, tmp_path):
    model, x = make(), normal(5, 3)
    wanted = model.predict(x)
    if way == "clone":
        again = pynet.models.clone_model(model)
        assert not np.allclose(again.predict(x), wanted)
        again.set_weights(model.get_weights())
    else:
        model.save(tmp_path / way)
        again = pynet.models.load_model(tmp_path / way, {type(model).__name__: type(model)})
    assert type(again) is type(model)
    np.testing.assert_array_equal(again.predict(x), wanted)


def test_a_clone_that_would_differ_or_share_its_weights_is_refused():
    class Renamed(pynet.Model):
        def __init__(self, first, last):
            super().__init__(first, last)

    class Stack(pynet.Sequential):
        def __init__(self, units):
            super().__init__([layers.Dense(units)])

    x, stack = pynet.Input((3,)), Stack(2)
    with pytest.raises(ValueError, match='only as arguments "inputs" and "outputs"'):
        pynet.models.clone_model(Renamed(x, layers.Dense(2)(x)))
    assert pynet.models.clone_model(stack).layers[0].units == 2
    stack.add(layers.Dense(7))
    with pytest.raises(ValueError, match="has 2 layers, but its constructor gives it 1"):
        pynet.models.clone_model(stack)
    with pytest.raises(TypeError, match=r"needs a model, not 'm\.pynet'"):
        pynet.models.clone_model("m.pynet")


class Unrolled(pynet.Model):
    """Takes no name, and its arguments have the names of keys that describe a network."""

    def __init__(self, inputs, outputs, steps=3, order=1):
        super().__init__(inputs, outputs)
        self.steps, self.order = steps, order


@pytest.mark.parametrize("suffix", [None, ".pynet", ".keras"])
def test_a_connected_subclass_keeps_arguments_of_any_name(suffix, tmp_path):
    x = pynet.Input((3,))
    model = Unrolled(x, pynet.layers.Dense(2)(x), steps=7, order=5)
    if suffix is None:
        again = pynet.models.clone_model(model)
        again.set_weights(model.get_weights())
    else:
        model.save(path := tmp_path / f"model{suffix}")
        again = pynet.models.load_model(path, custom_objects={"Unrolled": Unrolled})
    assert (again.steps, again.order) == (7, 5)
    np.testing.assert_array_equal(again.predict(np.eye(3)), model.predict(np.eye(3)))
