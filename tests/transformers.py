"""Transformers as users write them, in either library. Each returns a model and its classes."""

import numpy as np

WORDS = np.array([[3, 1, 4, 1, 5], [2, 6, 0, 0, 0], [0, 0, 5, 3, 5]], "int32")
IMAGES = np.random.default_rng(0).normal(size=(3, 6, 4, 2)).astype("float32")


def parts(library):
    layers, ops = library.layers, library.ops

    class Positions(layers.Layer):
        def __init__(self, mask_zero=False, **kwargs):
            super().__init__(**kwargs)
            self.words, self.places = layers.Embedding(7, 6), layers.Embedding(9, 6)
            self.mask_zero = mask_zero

        def call(self, x):
            return self.words(x) + self.places(ops.arange(0, ops.shape(x)[-1], 1))

        def compute_mask(self, inputs, mask=None):
            return ops.not_equal(inputs, 0) if self.mask_zero else None

    class Block(layers.Layer):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.attention, self.norm = layers.MultiHeadAttention(2, 3), layers.LayerNormalization()
            self.mlp = library.Sequential([layers.Dense(5, "gelu"), layers.Dense(6)])

        def call(self, x):
            return self.finish(x, self.attention(x, x))

        def finish(self, x, attended):
            x = self.norm(x + attended)
            return x + self.mlp(x)

    class Encoder(Block):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.supports_masking = True

        def call(self, x, mask=None):
            is_real = None if mask is None else ops.cast(mask[:, None, :], "int32")
            return self.finish(x, self.attention(query=x, value=x, key=x, attention_mask=is_real))

    class Decoder(Block):
        def call(self, x):
            rows, steps, _ = ops.shape(x)
            past = ops.cast(ops.arange(steps)[:, None] >= ops.arange(steps), "int32")
            copies = ops.concatenate([ops.expand_dims(rows, -1), ops.convert_to_tensor([1, 1])], 0)
            copies = copies if library.__name__ == "pynet" else (rows, 1, 1)  # for JAX
            mask = ops.tile(ops.reshape(past, (1, steps, steps)), copies)
            return self.finish(x, self.attention(x, x, attention_mask=mask))

    class Patches(layers.Layer):
        def call(self, images):
            patches = ops.image.extract_patches(images, size=2)
            return ops.reshape(patches, (ops.shape(images)[0], -1, patches.shape[-1]))

    return {cls.__name__: cls for cls in (Positions, Block, Encoder, Decoder, Patches)}


def text_classifier(library):
    own, layers, words = parts(library), library.layers, library.Input((None,), dtype="int32")
    x = own["Encoder"]()(own["Positions"](mask_zero=True)(words))
    return library.Model(words, layers.Dense(2)(layers.GlobalAveragePooling1D()(x))), own


def language_model(library):
    own, words = parts(library), library.Input((None,), dtype="int32")
    x = own["Block"]()(own["Decoder"]()(own["Positions"]()(words)))
    return library.Model(words, library.layers.Dense(7)(x)), own


def vision_transformer(library):
    own, layers, images = parts(library), library.layers, library.Input(IMAGES.shape[1:])
    x = layers.Dense(6)(own["Patches"]()(images))
    y = layers.RMSNormalization()(x)
    x = layers.Add()([x, layers.MultiHeadAttention(num_heads=3, key_dim=2)(query=y, value=y)])
    return library.Model(images, layers.Dense(2)(layers.Flatten()(x))), own


def of_built_in_layers(library):
    layers, words = library.layers, library.Input((None,), dtype="int32")
    x = layers.Embedding(7, 4, mask_zero=True)(words)
    x = layers.MultiHeadAttention(2, 3)(query=x, value=x, use_causal_mask=True)
    x = layers.Add()([x, layers.GroupQueryAttention(3, 4, 2)(x, x)])
    x = layers.AdditiveAttention()([layers.Attention(use_scale=True)([x, x]), x])
    return library.Model(words, layers.GlobalAveragePooling1D()(x)), {}


TRANSFORMERS = {
    text_classifier: WORDS,
    language_model: WORDS,
    vision_transformer: IMAGES,
    of_built_in_layers: WORDS,
}
"""With a batch for each."""
