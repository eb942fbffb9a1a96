"""Each layer in a network that is otherwise as cheap as it can be."""

from typing import NamedTuple

import numpy as np
import pytest

from bench.jobs import Branches, Job, Pynet
from bench.torch_layers import ACTIVATIONS
from bench.torch_peer import Torch
from pynet import layers

CONTENDERS = {"pynet": Pynet, "torch": Torch}
FEW = 4  # input channels of the layer that goes before one without weights


class Size(NamedTuple):
    units: int
    channels: int
    side: int
    vocabulary: int
    batch: int
    steps: int


SIZES = {
    "small": Size(units=32, channels=8, side=8, vocabulary=100, batch=32, steps=64),
    "large": Size(units=1024, channels=64, side=24, vocabulary=20_000, batch=128, steps=4),
}


def vectors(make):
    """`make` takes a width. A dense layer goes first, so that a gradient flows through it."""
    return lambda size: ((FEW,), [layers.Dense(size.units), make(size.units)])


def sequences(make):
    return lambda size: ((size.side**2, FEW), [layers.Dense(size.channels), *pooled(make, size, 1)])


def images(make):
    return lambda size: (
        (size.side, size.side, FEW),
        [layers.Dense(size.channels), *pooled(make, size, 2)],
    )


def pooled(make, size, rank):
    layer = make(size.channels)
    if hasattr(layer, "keepdims"):  # it pools globally itself
        return [layer]
    # With a linear path into the average, the layer's gradient would be the same everywhere.
    pool = layers.GlobalAveragePooling1D if rank == 1 else layers.GlobalAveragePooling2D
    return [layer, layers.Activation("relu"), pool()]


def raw_images(make):
    """For preprocessing, which comes first and needs no gradient."""
    return lambda size: ((2 * size.side, 2 * size.side, 3), [make(), layers.Flatten()])


def merged(make):
    return lambda size: ((FEW,), [Branches(make(), size.units)])


def embedding(size):
    table = layers.Embedding(size.vocabulary, size.channels)
    return (size.side,), [table, layers.GlobalAveragePooling1D()]


def adapted():
    layer = layers.Normalization()
    layer.adapt(np.random.default_rng(0).normal(1, 2, (16, 2, 2, 3)))
    return layer


CASES = {
    "dense": vectors(layers.Dense),
    "embedding": embedding,
    "conv1d": sequences(lambda n: layers.Conv1D(n, 5)),
    "conv1d_causal": sequences(lambda n: layers.Conv1D(n, 5, padding="causal")),
    "conv2d": images(lambda n: layers.Conv2D(n, 3, padding="same")),
    "conv2d_1x1": images(lambda n: layers.Conv2D(n, 1)),
    "conv2d_strided": images(lambda n: layers.Conv2D(n, 3, strides=2)),
    "conv2d_dilated": images(lambda n: layers.Conv2D(n, 3, dilation_rate=2)),
    "conv2d_grouped": images(lambda n: layers.Conv2D(n, 3, groups=4)),
    "conv2d_transpose": images(lambda n: layers.Conv2DTranspose(n // 4, 4, strides=2)),
    "depthwise": images(lambda _: layers.DepthwiseConv2D(3, padding="same")),
    "separable": images(lambda n: layers.SeparableConv2D(n, 3, padding="same")),
    "max_pool1d": sequences(lambda _: layers.MaxPooling1D()),
    "max_pool2d": images(lambda _: layers.MaxPooling2D()),
    "average_pool1d": sequences(lambda _: layers.AveragePooling1D()),
    "average_pool2d": images(lambda _: layers.AveragePooling2D()),
    "global_max_pool": images(lambda _: layers.GlobalMaxPooling2D()),
    "global_average_pool": images(lambda _: layers.GlobalAveragePooling2D()),
    "reshape": images(lambda n: layers.Reshape((-1, 2, n))),
    "permute": images(lambda _: layers.Permute((3, 1, 2))),
    "zero_padding": images(lambda _: layers.ZeroPadding2D(((1, 1), (1, 1)))),
    "cropping": images(lambda _: layers.Cropping2D(((1, 1), (1, 1)))),
    "upsampling": images(lambda _: layers.UpSampling2D()),
    "batch_norm": vectors(lambda _: layers.BatchNormalization()),
    "batch_norm_images": images(lambda _: layers.BatchNormalization()),
    "layer_norm": vectors(lambda _: layers.LayerNormalization()),
    "dropout": vectors(lambda _: layers.Dropout(0.5)),
    "spatial_dropout": images(lambda _: layers.SpatialDropout2D(0.5)),
    "gaussian_noise": vectors(lambda _: layers.GaussianNoise(0.1)),
    "rescaling": raw_images(lambda: layers.Rescaling(0.5, 0.1)),
    "normalization": raw_images(adapted),
    "random_flip": raw_images(layers.RandomFlip),
    "random_translation": raw_images(lambda: layers.RandomTranslation(0.1, 0.1)),
    "lambda": vectors(lambda _: layers.Lambda(lambda x: x * x - x)),
    "add": merged(layers.Add),
    "multiply": merged(layers.Multiply),
    "concatenate": merged(layers.Concatenate),
    "dot": merged(lambda: layers.Dot(1)),
} | {
    name: vectors(lambda _, name=name: layers.Activation(name))
    for name in ACTIVATIONS
    if name != "linear"
}


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("call", ["fit", "predict"])
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("case", CASES)
def test_layer(measure, case, size, call, contender):
    """Layers, for each training batch's worth of rows."""
    size = SIZES[size]
    shape, stack = CASES[case](size)
    job = Job(shape, [*stack, layers.Dense(10)], size.batch, size.steps)
    assert np.isfinite(measure(getattr(CONTENDERS[contender](job), call), job.steps)).all()
