"""Models that Keras and pynet can both build. Each function returns one and its custom objects."""

import numpy as np

from tests.layers.cases import DETERMINISTIC, STOCHASTIC

LAYER_CASES = DETERMINISTIC + STOCHASTIC


def randomize(model):
    """Give every weight values that no initializer would."""
    rng = np.random.default_rng(1)
    signs = [1 if "variance" in w.name else rng.choice([-1, 1], w.shape) for w in model.weights]
    pairs = zip(model.weights, signs, strict=True)
    model.set_weights([rng.uniform(0.2, 1, w.shape) * sign for w, sign in pairs])
    return model


def stacked(library):
    layers = library.layers
    stack = [layers.Dense(4, layers.PReLU()), layers.BatchNormalization(), layers.Dense(2)]
    model = library.Sequential([library.Input((3,)), *stack])
    model(np.ones((1, 3), "float32"))  # only then does Keras build an activation
    return model, {}


def built_by_data(library):
    model = library.Sequential([library.layers.Dense(3), library.layers.Dense(3)])
    model(np.ones((1, 3), "float32"))
    return model, {}


def shared(library):
    layers = library.layers
    a, b, tower = library.Input((3,)), library.Input((3,)), layers.Dense(3, "tanh")
    left, right = tower(layers.Dense(3)(tower(a))), layers.Dense(3)(tower(b))
    return library.Model([a, b], [layers.Dense(3)(layers.Subtract()([left, right])), right]), {}


def by_name(library):
    inputs = {name: library.Input((3,), name=name) for name in "ba"}
    outputs = {name * 2: library.layers.Dense(3)(x) for name, x in inputs.items()}
    return library.Model(inputs, outputs), {}


def nested(library):
    layers = library.layers
    x, inside = library.Input((3,)), library.Input((3,))
    fork = library.Model(inside, [layers.Dense(3)(inside), layers.Dense(3)(inside)])
    stack = library.Sequential([layers.Dense(3), library.Sequential([layers.Dense(3)])])
    first, second = fork(x)
    return library.Model(x, [fork(stack(second))[1], first]), {}


def cut_out(library):
    whole, _ = stacked(library)
    return library.Model(whole.layers[0].output, whole.layers[-1].output), {}


def residual(library):
    dense, x = library.layers.Dense, library.Input((3,))
    left, right = dense(3)(-(dense(3)(x) + x) * 2), dense(3)(dense(3)(x))
    return library.Model(x, right - left), {}


def with_operators(library):
    ops, dense = library.ops, library.layers.Dense
    x = library.Input((3,))
    a, b = dense(3)(x), dense(3)(x)
    left = dense(3)(ops.mean(a, 1, keepdims=True) ** 3 - x)
    right = dense(3)(2 / (1 + abs(-b)) * np.array([1, 2, 3], "float32"))
    joined = ops.reshape(ops.concatenate([left, ops.softmax(right)], 1), (-1, 2, 3))
    picked = ops.transpose(joined, (0, 2, 1))[:, ::-1, 0] @ np.eye(3, dtype="float32")[::-1]
    choice = ops.where(picked > 0, ops.tanh(picked), ops.erf(ops.relu(ops.stop_gradient(a))))
    return library.Model(x, [choice, ops.cast(ops.argmax(b, 1), "float32") + ops.max(a, 1)]), {}


def with_own_layers(library):
    dense = library.layers.Dense

    def cube(x):
        return x * x * x

    class Block(library.layers.Layer):
        def __init__(self, units, activation=None, **kwargs):
            super().__init__(**kwargs)
            self.units, self.activation = units, library.activations.get(activation)
            self.last, self._first = dense(units), dense(units)
            self.middle = {"pair": [dense(units), dense(units)]}
            self.again = self.last

        def build(self, input_shape):
            self.shift = self.add_weight(shape=(1,), trainable=False)
            self.gain = self.add_weight(shape=(self.units,))

        def call(self, x):
            for layer in self._first, *self.middle["pair"], self.last:
                x = self.activation(layer(x))
            return x * self.gain + self.shift

        def get_config(self):
            return super().get_config() | {"units": self.units, "activation": self.activation}

    stack = [Block(3, library.activations.tanh), dense(3, cube), library.layers.Lambda(cube)]
    return library.Sequential([library.Input((3,)), *stack]), {"Block": Block, "cube": cube}


def subclassed(library):
    class Network(library.Model):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.top, self.body = library.layers.Dense(3), [library.layers.Dense(3, "tanh")]

        def call(self, x):
            return self.top(self.body[0](x))

    model = Network()
    model(np.ones((1, 3), "float32"))
    return model, {"Network": Network}


ARCHITECTURES = [
    stacked, built_by_data, shared, by_name, nested, cut_out, residual, with_operators,
    with_own_layers, subclassed,
]  # fmt: skip


def inputs_for(model):
    rng = np.random.default_rng(0)
    shapes = [x.shape[1:] for x in getattr(model, "inputs", None) or [np.ones((1, 3))]]
    arrays = [rng.normal(size=(6, *shape)).astype("float32") for shape in shapes]
    if isinstance(getattr(model, "input", None), dict):
        return dict(zip(sorted(model.input), arrays, strict=True))
    return arrays[0] if len(arrays) == 1 else arrays
