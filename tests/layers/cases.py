"""The table of layer settings. It names things only, so that Keras can build the same layers."""

from typing import NamedTuple

import numpy as np

VECTOR, SEQUENCE, IMAGE, VOLUME = (7,), (11, 3), (9, 8, 3), (7, 4, 5, 3)
GRIDS = [(3, 2, 4, 3), (2, 2, 3, 5), (2, 2, 3, 2)]  # a query, a value and a key
FIRST = {"data_format": "channels_first"}
EACH_STEP, BACKWARDS = {"return_sequences": True}, {"go_backwards": True}


class Case(NamedTuple):
    name: str
    shapes: list
    args: tuple
    kwargs: dict

    def make(self, library):
        def made(value):
            if isinstance(value, list):
                return list(map(made, value))
            if not isinstance(value, Case):
                return value
            dtype = {"dtype": self.kwargs.get("dtype")}
            return value._replace(kwargs=value.kwargs | dtype).make(library)

        kwargs = {key: made(value) for key, value in self.kwargs.items()}
        return getattr(library.layers, self.name)(*map(made, self.args), **kwargs)

    def names(self):
        """Return the name of its class, and those of the layers inside it."""
        values = [*self.args, *self.kwargs.values()]
        inner = [x for value in values for x in (value if isinstance(value, list) else [value])]
        return {self.name}.union(*(x.names() for x in inner if isinstance(x, Case)))

    def arrays(self, rows=5):
        rng = np.random.default_rng(0)
        if self.name == "Embedding":
            return [rng.integers(self.args[0], size=(rows, *self.shapes[0])).astype("float32")]
        arrays = [rng.normal(size=(rows, *shape)).astype("float32") for shape in self.shapes]
        if self.name == "Masking":
            arrays[0][::2, -3:] = arrays[0][:, 1, 0] = 0
        return arrays

    def __repr__(self):
        settings = [*map(str, self.args), *(f"{k}={v}" for k, v in self.kwargs.items())]
        return f"{self.name}({','.join(settings)})".replace(" ", "")


def case(name, shapes, *args, **kwargs):
    return Case(name, shapes if isinstance(shapes, list) else [shapes], args, kwargs)


def inner(name, *args, **kwargs):
    return Case(name, [], args, kwargs)


def both_formats(name, shape, *args, **kwargs):
    moved = (shape[-1], *shape[:-1])
    return case(name, shape, *args, **kwargs), case(name, moved, *args, **kwargs, **FIRST)


def unwrap(items):
    return items[0] if len(items) == 1 else items


MULTI_HEAD = "MultiHeadAttention", "GroupedQueryAttention"


def apply(layer, inputs, **kwargs):
    """Call a layer on one input or a list of them, which some layers take one by one."""
    takes_several = type(layer).__name__ in MULTI_HEAD
    return layer(*inputs, **kwargs) if takes_several else layer(inputs, **kwargs)


DETERMINISTIC = [
    case("Dense", VECTOR, 5, "tanh"),
    case("Dense", SEQUENCE, 1, None, False),
    case("Dense", VECTOR, 3, kernel_regularizer="l2", bias_regularizer="l1"),
    case("Dense", VECTOR, 3, activity_regularizer="l2"),
    case("Dense", VECTOR, 3, kernel_constraint="unit_norm", bias_constraint="non_neg"),
    case("EinsumDense", (4, 3, 2), "...hw,wdh->...d", 5, "tanh", "d", kernel_regularizer="l2"),
    case("EinsumDense", IMAGE, "ab...,bc->ac...", 2, None, "c"),
    case("EinsumDense", (4, 3), "abc,bcd->abd", (4, 2), None, "bd", bias_constraint="non_neg"),
    case("EinsumDense", (4, 3), "abc,cde->abde", (4, 2, 4), "relu", "d"),
    case("Embedding", (4,), 13, 5),
    case("Embedding", (7,), 3, 5, mask_zero=True),
    case("Masking", SEQUENCE),
    case("Identity", VECTOR),
    case("ActivityRegularization", VECTOR, 0.1, 0.2),
    case("Activation", SEQUENCE, "gelu"),
    case("ReLU", VECTOR),
    case("ReLU", VECTOR, 1.0, 0.1, 0.25),
    case("LeakyReLU", VECTOR),
    case("PReLU", IMAGE, shared_axes=[1, 2]),
    case("PReLU", VECTOR),
    case("ELU", VECTOR, 0.7),
    case("Softmax", SEQUENCE, 1),
    case("Softmax", IMAGE, [1, 2]),
    *both_formats("Conv1D", SEQUENCE, 5, 4, 2, "same"),
    *both_formats("Conv1D", SEQUENCE, 2, 3, padding="causal", dilation_rate=2),
    case("Conv1D", (11, 6), 4, 2, 3, "causal", groups=2),
    *both_formats("Conv2D", IMAGE, 5, (3, 2), (2, 1), "same", activation="relu"),
    case("Conv2D", (9, 8, 6), 9, 3, 1, "valid", None, (2, 1), 3, "tanh", False),
    *both_formats("Conv3D", VOLUME, 5, (4, 3, 2), (2, 1, 3), "same", activation="relu"),
    case("Conv3D", (7, 4, 5, 6), 9, (3, 2, 2), 1, "valid", None, (2, 1, 3), 3, "tanh", False),
    *both_formats("Conv1DTranspose", SEQUENCE, 2, 4, 3, "same"),
    case("Conv1DTranspose", SEQUENCE, 2, 2, 3, "valid", 0),
    case("Conv1DTranspose", SEQUENCE, 2, 1, 3, "same", 2),
    *both_formats("Conv2DTranspose", IMAGE, 5, (3, 2), (2, 3)),
    case("Conv2DTranspose", IMAGE, 2, (3, 4), 2, "same"),
    case("Conv2DTranspose", IMAGE, 2, 3, padding="same", dilation_rate=2),
    case("Conv2DTranspose", IMAGE, 2, (3, 4), (2, 3), "same", (1, 0)),
    case("Conv2DTranspose", IMAGE, 2, (5, 2), 3, "same", (0, 1)),
    case("Conv2DTranspose", IMAGE, 2, (3, 2), (2, 3), "valid", (1, 2)),
    *both_formats("Conv3DTranspose", VOLUME, 2, (2, 3, 2), (3, 2, 1)),
    case("Conv3DTranspose", VOLUME, 2, (4, 1, 3), padding="same", dilation_rate=2),
    case("Conv3DTranspose", VOLUME, 2, (5, 3, 2), 2, "same", None, (0, 1, 1)),
    *both_formats("DepthwiseConv1D", SEQUENCE, 3, 2, "same", 2),
    *both_formats("DepthwiseConv2D", IMAGE, (2, 3), 2, "same", 2),
    case("DepthwiseConv2D", IMAGE, 3, dilation_rate=2),
    *both_formats("SeparableConv1D", SEQUENCE, 5, 3, 2),
    *both_formats("SeparableConv2D", IMAGE, 5, (3, 2), padding="same", depth_multiplier=2),
    *both_formats("MaxPooling1D", SEQUENCE, 3, 2, "same"),
    *both_formats("MaxPooling2D", IMAGE, (3, 2), (2, 1), "same"),
    case("MaxPooling2D", IMAGE),
    *both_formats("AveragePooling1D", SEQUENCE, 4, 3, "same"),
    *both_formats("AveragePooling2D", IMAGE, (2, 3), 2, "same"),
    *both_formats("GlobalMaxPooling1D", SEQUENCE),
    *both_formats("GlobalMaxPooling2D", IMAGE, keepdims=True),
    *both_formats("GlobalAveragePooling1D", SEQUENCE, keepdims=True),
    *both_formats("GlobalAveragePooling2D", IMAGE),
    *both_formats("MaxPooling3D", VOLUME, (3, 2, 2), (2, 1, 3), "same"),
    case("MaxPooling3D", VOLUME),
    *both_formats("AveragePooling3D", VOLUME, (4, 2, 3), 2, "same"),
    *both_formats("GlobalMaxPooling3D", VOLUME, keepdims=True),
    *both_formats("GlobalAveragePooling3D", VOLUME),
    *both_formats("Flatten", IMAGE),
    case("Reshape", IMAGE, (-1, 4, 2)),
    case("Permute", IMAGE, (3, 1, 2)),
    case("RepeatVector", VECTOR, 3),
    *both_formats("ZeroPadding1D", SEQUENCE, (1, 2)),
    *both_formats("ZeroPadding2D", IMAGE, ((0, 1), (2, 3))),
    *both_formats("ZeroPadding3D", VOLUME, ((0, 1), (2, 0), (1, 1))),
    case("Cropping1D", SEQUENCE, (2, 0)),
    *both_formats("Cropping2D", IMAGE, (1, (0, 2))),
    *both_formats("Cropping3D", VOLUME, ((2, 1), (0, 1), (1, 0))),
    case("Cropping3D", VOLUME),
    case("UpSampling1D", SEQUENCE, 3),
    *both_formats("UpSampling2D", IMAGE, (2, 3)),
    *both_formats("UpSampling2D", IMAGE, (3, 2), interpolation="bilinear"),
    *both_formats("UpSampling3D", VOLUME, (2, 1, 3)),
    case("BatchNormalization", VECTOR, momentum=0.9),
    case("BatchNormalization", IMAGE, center=False),
    case("BatchNormalization", IMAGE, 1, scale=False),
    case("BatchNormalization", SEQUENCE, trainable=False),
    case("LayerNormalization", SEQUENCE),
    case("LayerNormalization", IMAGE, [1, 3], 1e-5),
    case("LayerNormalization", VECTOR, rms_scaling=True),
    case("RMSNormalization", IMAGE, [2, 3], 0.1),
    case("GroupNormalization", (6, 4, 5), 2, 1, center=False),
    case("GroupNormalization", SEQUENCE, 3),
    case("UnitNormalization", SEQUENCE, 1),
    case("Normalization", SEQUENCE),
    case("Normalization", SEQUENCE, -1, [1.0, 2.0, 3.0], [4.0, 5.0, 6.0], True),
    case("Normalization", VECTOR, None, 1.0, 4.0),
    case("Rescaling", IMAGE, 0.3, -1.0),
    case("Add", [SEQUENCE, SEQUENCE, (1, 3)]),
    case("Add", [SEQUENCE, (3,)]),
    case("Subtract", [VECTOR, VECTOR]),
    case("Multiply", [SEQUENCE, (11, 1)]),
    case("Average", [VECTOR, VECTOR, VECTOR]),
    case("Maximum", [VECTOR, VECTOR]),
    case("Minimum", [VECTOR, VECTOR]),
    case("Concatenate", [VECTOR, (2,)]),
    case("Concatenate", [SEQUENCE, (2, 3)], 1),
    case("Dot", [VECTOR, VECTOR], 1, True),
    case("Dot", [SEQUENCE, (3, 4)], (2, 1)),
    case("Dot", [SEQUENCE, (11,)], 1),
    # Keras on JAX can have a value_dim of its own only on inputs of higher rank.
    case("MultiHeadAttention", GRIDS, 2, 3, 4, 0.0, False, (2, 3), (3, 1)),
    case(
        "MultiHeadAttention",
        [(4, 3), (6, 5)],
        2,
        3,
        use_gate=True,
        sliding_window=3,
        activity_regularizer="l2",
    ),
    case("GroupedQueryAttention", [(4, 3), (6, 3)], 3, 4, 2, use_gate=True, bias_regularizer="l2"),
    case("Attention", [(2, 4, 3), (2, 6, 3)], True, "concat"),
    case("Attention", [(4, 3), (6, 5), (6, 3)], True),
    case("AdditiveAttention", [(4, 3), (6, 5), (6, 3)]),
    case("SimpleRNN", SEQUENCE, 5, "softsign", False, **EACH_STEP, **BACKWARDS),
    case("GRU", SEQUENCE, 3, "softsign", "hard_sigmoid", reset_after=False, **EACH_STEP),
    case("LSTM", SEQUENCE, 5, kernel_regularizer="l2", recurrent_regularizer="l1", **BACKWARDS),
    case("LSTM", SEQUENCE, 3, use_bias=False, recurrent_constraint="unit_norm", **EACH_STEP),
    case("RNN", SEQUENCE, inner("GRUCell", 5, use_bias=False), activity_regularizer="l2"),
    case("RNN", SEQUENCE, [inner("LSTMCell", 5), inner("SimpleRNNCell", 3)], **EACH_STEP),
    case("Bidirectional", SEQUENCE, inner("GRU", 3, bias_constraint="non_neg", **EACH_STEP)),
    case("Bidirectional", SEQUENCE, inner("SimpleRNN", 3, trainable=False), "sum"),
    case("Bidirectional", SEQUENCE, inner("SimpleRNN", 3, **EACH_STEP), "mul"),
    case(
        "Bidirectional", SEQUENCE, inner("SimpleRNN", 3), "ave", None, inner("GRU", 3, **BACKWARDS)
    ),
    case("TimeDistributed", (3, 5, 3), inner("Conv1D", 5, 2, activation="tanh")),
    case("ConvLSTM1D", (3, 9, 3), 5, 3, dilation_rate=2, use_bias=False, **BACKWARDS),
    case("ConvLSTM2D", (3, 5, 3, 3), 3, (3, 2), (2, 1), "same", **EACH_STEP),
    case("ConvLSTM3D", (3, 3, 1, 5, 1), 3, (2, 1, 3), activation="softsign"),
]

STOCHASTIC = [
    case("Dropout", VECTOR, 0.3),
    case("SpatialDropout1D", SEQUENCE, 0.3),
    *both_formats("SpatialDropout2D", IMAGE, 0.3),
    *both_formats("SpatialDropout3D", VOLUME, 0.3),
    case("GaussianNoise", VECTOR, 0.3),
    case("GaussianDropout", VECTOR, 0.3),
    case("RandomFlip", IMAGE),
    *both_formats("RandomFlip", IMAGE, "horizontal"),
    *both_formats("RandomTranslation", IMAGE, 0.2, 0.3),
    *both_formats("RandomRotation", IMAGE, 0.2),
    case("RandomZoom", IMAGE, 0.3),
    *both_formats("RandomZoom", IMAGE, 0.3, (-0.5, 0.1)),
    *both_formats("RandomContrast", IMAGE, (0.3, 0.6), (-2, 2)),
    case("RandomContrast", IMAGE, 0.5, (-2, 2)),
    case("RandomBrightness", IMAGE, (-0.1, 0.3), (-2, 2)),
]

# A range of one value leaves nothing to chance.
DETERMINISTIC += [
    case(name, IMAGE, *factors, fill, kind, fill_value=0.5)
    for name, *factors in [
        ("RandomTranslation", (0.15, 0.15), (-0.3, -0.3)),
        ("RandomRotation", (0.07, 0.07)),
        ("RandomZoom", (0.43, 0.43), (-0.27, -0.27)),
    ]
    for fill, kind in [("reflect", "bilinear"), ("constant", "bilinear"), ("wrap", "nearest")]
]


# A list of cells makes the last one.
UNLISTED = {"InputLayer", "Lambda", "Layer", "StackedRNNCells"}
LISTED = set().union(*(case.names() for case in DETERMINISTIC + STOCHASTIC))


def around(layer, shapes, library):
    """Return a model with a learned gain ahead of the layer, which shows its input gradient."""

    class Gain(library.layers.Layer):
        def build(self, input_shape):
            self.gain = self.add_weight(shape=input_shape[1:], initializer="ones")

        def call(self, inputs):
            return inputs * self.gain

    inputs = [library.Input(shape) for shape in shapes]
    takes_indices = type(layer).__name__ == "Embedding"
    scaled = inputs if takes_indices else [Gain()(x) for x in inputs]
    return library.Model(unwrap(inputs), apply(layer, unwrap(scaled)))
