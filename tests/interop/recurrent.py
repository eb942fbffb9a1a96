"""Recurrent models that Keras and pynet can both build, each with its custom objects."""

import numpy as np

from tests.layers.cases import unwrap

ROWS, STEPS, WORDS = 3, 5, 7


def tokens(library):
    return library.Input((None,), dtype="int32")


def seq2seq(library):
    """An embedding is shared, and states go from layer to layer."""
    layers, source, target = library.layers, tokens(library), tokens(library)
    embed = layers.Embedding(WORDS, 3, mask_zero=True)
    _, *states = layers.LSTM(5, return_state=True)(embed(source))
    mask = library.ops.not_equal(target, 0)
    decoded, *last = layers.LSTM(5, return_sequences=True, return_state=True)(
        embed(target), initial_state=states, mask=mask
    )
    pooled = layers.GlobalAveragePooling1D()(decoded, mask=mask)
    return library.Model([source, target], [pooled, last[1]]), {}


def masked_stack(library):
    """Masks are operations between the layers, as in the files of earlier versions of Keras."""
    layers, ops, x = library.layers, library.ops, library.Input((STEPS, 3))
    mask = ops.any(ops.not_equal(x, 0.0), axis=-1)
    both = layers.Bidirectional(layers.GRU(3, return_sequences=True))(layers.Masking()(x))
    each = layers.TimeDistributed(layers.Dense(5))(both)
    return library.Model(x, layers.SimpleRNN(3, go_backwards=True)(each, mask=mask)), {}


def masked_loss(library):
    x = tokens(library)
    embedded = library.layers.Embedding(WORDS, 3, mask_zero=True)(x)
    pooled = library.layers.GlobalAveragePooling1D()(embedded)
    return library.Model(x, [library.layers.Dense(3)(embedded), pooled]), {}


def unmerged(library):
    layers, x, states = (
        library.layers,
        library.Input((STEPS, 3)),
        [library.Input((5,)) for _ in "fb"],
    )
    both = layers.Bidirectional(layers.SimpleRNN(5, return_sequences=True, return_state=True), None)
    return library.Model([x, *states], list(both(x, initial_state=states))), {}


def stateful(library):
    layers = library.layers
    stack = [layers.LSTM(3, return_sequences=True, stateful=True, seed=1), layers.Dense(1)]
    return library.Sequential([library.Input((STEPS, 3), ROWS), *stack]), {}


def own_cell(library):
    class Leaky(library.layers.Layer):
        def __init__(self, units, **kwargs):
            super().__init__(**kwargs)
            self.state_size, self.mix = units, library.layers.Dense(units, "tanh")

        def build(self, input_shape):
            self.leak = self.add_weight(shape=(self.state_size,))
            self.mix.build((None, input_shape[-1] + self.state_size))

        def call(self, inputs, states):
            h = self.leak * states[0] + self.mix(library.ops.concatenate([inputs, *states], -1))
            return 2 * h, [h]

        def get_config(self):
            return super().get_config() | {"units": self.state_size}

    x, cells = library.Input((STEPS, 3)), [Leaky(5), library.layers.SimpleRNNCell(3)]
    with library.utils.custom_object_scope({"Leaky": Leaky} if library.__name__ == "keras" else {}):
        both = library.layers.Bidirectional(library.layers.RNN(cells))
    return library.Model(x, both(x)), {"Leaky": Leaky}


def channels_first(library):
    x, h, c = library.Input((STEPS, 3, 7)), library.Input((5, 3)), library.Input((5, 3))
    layer = library.layers.ConvLSTM1D(5, 2, 2, data_format="channels_first", return_state=True)
    return library.Model([x, h, c], list(layer(x, initial_state=[h, c]))[1:]), {}


MODELS = [seq2seq, masked_stack, masked_loss, unmerged, stateful, own_cell, channels_first]


def data_for(model):
    """Return inputs and targets. The first sequence is padded at its end, the next at its start."""
    rng = np.random.default_rng(0)

    def like(x):
        shape = ROWS, *(size or STEPS for size in x.shape[1:])
        values = rng.integers(1, WORDS, shape) if x.dtype == "int32" else rng.normal(size=shape)
        values[0, -2:] = values[1, :1] = 0
        return values.astype(x.dtype)

    return [unwrap(list(map(like, ports))) for ports in (model.inputs, model.outputs)]
