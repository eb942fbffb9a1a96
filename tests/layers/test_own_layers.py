"""Layers that users write."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pynet
from pynet import layers, ops

X = np.random.default_rng(0).normal(size=(12, 3)).astype("float32")


class Linear(layers.Layer):
    def __init__(self, units, gain=1.0, **kwargs):
        super().__init__(**kwargs)
        self.units, self.gain = units, gain

    def build(self, input_shape):
        self.w = self.add_weight((input_shape[-1], self.units), "ones")
        self.b = self.add_weight((self.units,), "zeros")

    def call(self, inputs):
        return self.gain * ops.matmul(inputs, self.w) + self.b


class Block(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.parts = [Linear(3), layers.Dropout(0.5)]
        self.seen = self.add_weight((), "zeros", trainable=False)

    def call(self, inputs, training=False):
        if training:
            self.seen.assign_add(ops.shape(inputs)[0])
        self.add_loss(ops.mean(inputs**2))
        return self.parts[1](self.parts[0](inputs))


def compiled(layer):
    model = pynet.Sequential([pynet.Input((3,)), layer])
    model.compile(pynet.optimizers.SGD(0.05, 0.9), "mse")
    return model


def test_an_own_layer_trains_like_the_built_in_one():
    models = compiled(Linear(3)), compiled(layers.Dense(3, kernel_initializer="ones"))
    for model in models:
        model.fit(X, X + 1, batch_size=5, epochs=3, shuffle=False, verbose=0)
    for own, built_in in zip(*(model.get_weights() for model in models), strict=True):
        assert_allclose(own, built_in, atol=1e-6)


def test_the_config_holds_the_arguments():
    copy = Linear.from_config(Linear(4, gain=2.0, name="mine").get_config())
    assert (copy.units, copy.gain, copy.name) == (4, 2.0, "mine")


def test_a_changed_attribute_takes_effect():
    model = compiled(layer := Linear(2))
    before = model.predict(X), layer(X)
    layer.gain = 2.0
    assert_array_equal([model.predict(X), layer(X)], 2 * np.array(before))


def test_training_mode_state_and_losses_reach_the_step():
    model = compiled(block := Block())
    assert model.evaluate(X, model.predict(X), verbose=0) == pytest.approx(np.mean(X**2))
    assert (model(X, training=True) == 0).any()
    model.fit(X, X, batch_size=5, verbose=0)
    assert float(block.seen) == 2 * len(X)


def test_freezing_reaches_inner_layers_and_leaves_state_untrained():
    block = Block(trainable=False)
    block(X)
    assert (len(block.weights), block.trainable_weights) == (3, [])
    block.trainable = True
    assert [weight.shape for weight in block.trainable_weights] == [(3, 3), (3,)]


def test_lambda_passes_on_its_arguments_and_the_mode():
    layer = layers.Lambda(lambda x, by, training: x * by if training else x, arguments={"by": 2})
    assert_array_equal([layer(X), layer(X, training=True)], [X, 2 * X])


def test_set_weights_changes_nothing_if_one_shape_is_wrong():
    layer = Linear(2, name="mine")
    layer(X)
    with pytest.raises(ValueError, match=r"mine/.*\(2,\).*\(3,\)"):
        layer.set_weights([np.zeros((3, 2)), np.zeros(3)])
    assert_array_equal(layer.w, np.ones((3, 2)))


def test_a_forgotten_return_is_explained():
    with pytest.raises(TypeError, match=r'layer "mine".*returned None'):
        layers.Lambda(lambda x: None, name="mine")(X)


class Scale(pynet.layers.Layer):
    def __init__(self, read):
        super().__init__()
        self.read = read

    def build(self, input_shape):
        self.factor = self.add_weight((), "ones")
        self.first_factor = self.factor.numpy()

    def call(self, x):
        return x * self.read(self.factor)


def scaling(read):
    model = pynet.Sequential([Scale(read), pynet.layers.Dense(1, kernel_initializer="ones")])
    model.compile(pynet.optimizers.SGD(0.25), "mse")
    model.train_on_batch(np.ones((1, 1)), np.full((1, 1), 3))
    return model.get_weights()[0]


def test_a_weight_s_array_is_refused_only_if_that_stops_its_training():
    teacher = pynet.graph.Variable(1.0)
    assert scaling(lambda weight: weight.value) == 2
    assert scaling(lambda weight: weight * weight.numpy() * teacher.numpy()) == 2
    with pytest.raises(ValueError, match="would never train"):
        scaling(lambda weight: weight.numpy())
    with pytest.raises(ValueError, match="would never train"):
        scaling(lambda weight: (2 * weight).numpy())


class Gating(layers.Layer):
    def build(self, x_shape, context_shape):
        self.kernel = self.add_weight((context_shape[-1], x_shape[-1]), "ones")

    def call(self, x, context, scale=1):
        return x * (context @ self.kernel) * scale


class GatedModel(pynet.Model):
    def __init__(self):
        super().__init__()
        self.gate, self.scale = Gating(), 1

    def call(self, x):
        return self.gate(context=x[:, :2], x=x, scale=self.scale)


def test_arguments_by_name_reach_build_and_call_and_are_not_traced_again(traces, tmp_path):
    model, x = GatedModel(), np.ones((1, 3), "float32")
    assert model.predict(x).tolist() == [[2, 2, 2]]
    count = len(traces)
    model.predict(x)
    assert len(traces) == count
    model.scale = 2
    model.save(tmp_path / "m.pynet")
    objects = {"Gating": Gating, "GatedModel": GatedModel}
    for one in model, pynet.models.load_model(tmp_path / "m.pynet", objects):
        assert one.predict(x).tolist() == [[4, 4, 4]]
