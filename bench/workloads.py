"""The networks of docs/performance.md, with their batch sizes."""

from bench.jobs import Job, Places, Residual, Transformer, dense_stack
from pynet import layers


def conv_stack(filters, size, padding="valid", repeats=1):
    stack = []
    for count in filters:
        for _ in range(repeats):
            stack.append(layers.Conv2D(count, size, padding=padding, activation="relu"))
        stack.append(layers.MaxPooling2D())
    return [*stack, layers.Flatten()]


def normalized(kind, *arguments):
    return [kind(*arguments, "same", use_bias=False), layers.BatchNormalization(), layers.ReLU()]


def residual_stack(*widths):
    """Pairs of 3×3 convolutions with batch normalization. A wider block has stride 2."""
    stack = [layers.Conv2D(widths[0], 3, padding="same", activation="relu")]
    for before, width in zip((widths[0], *widths), widths, strict=False):
        stride = 1 if width == before else 2
        main = normalized(layers.Conv2D, width, 3, stride) + normalized(layers.Conv2D, width, 3, 1)
        stack.append(Residual(main[:-1], [layers.Conv2D(width, 1, 2)] if stride == 2 else []))
    return [*stack, layers.GlobalAveragePooling2D()]


def separable_stack(*blocks):
    """Depthwise and pointwise convolutions, for each pair of filters and a stride."""
    stack = [layers.Conv2D(16, 3, padding="same", activation="relu")]
    for filters, stride in blocks:
        stack += normalized(layers.DepthwiseConv2D, 3, stride)
        stack += normalized(layers.Conv2D, filters, 1, 1)
    return [*stack, layers.GlobalAveragePooling2D()]


WORKLOADS = {
    "moons": lambda: Job((2,), dense_stack(4, 2, 2, activation="sigmoid"), batch=32, steps=4000),
    "digits": lambda: Job((64,), dense_stack(30, 10, activation="sigmoid"), batch=32, steps=2000),
    "tabular": lambda: Job((32,), dense_stack(128, 64, 2), batch=64, steps=1000),
    "mlp": lambda: Job((784,), dense_stack(256, 128, 10), batch=128, steps=200),
    "wide": lambda: Job((1024,), dense_stack(1024, 1024, 10), batch=256, steps=20),
    "lenet": lambda: Job(
        (28, 28, 1), conv_stack([6, 16], 5) + dense_stack(120, 84, 10), batch=128, steps=40
    ),
    "convnet": lambda: Job(
        (28, 28, 1), conv_stack([32, 64], 3) + dense_stack(10), batch=128, steps=20
    ),
    "vgg": lambda: Job(
        (32, 32, 3), conv_stack([32, 64, 128], 3, "same", 2) + dense_stack(10), batch=64, steps=4
    ),
    "resnet": lambda: Job(
        (32, 32, 3),
        residual_stack(16, 16, 16, 32, 32, 32, 64, 64, 64) + dense_stack(10),
        batch=64,
        steps=2,
    ),
    "mobilenet": lambda: Job(
        (64, 64, 3),
        separable_stack((32, 2), (64, 2), (64, 1), (128, 2), (128, 1), (256, 2)) + dense_stack(10),
        batch=32,
        steps=4,
    ),
    "words": lambda: Job(
        (50,),
        [layers.Embedding(50_000, 32), layers.GlobalAveragePooling1D(), *dense_stack(32, 4)],
        batch=64,
        steps=100,
    ),
    "gru": lambda: Job((48, 6), [layers.GRU(32), *dense_stack(3)], batch=32, steps=100),
    "lstm": lambda: Job(
        (120, 14),
        [layers.LSTM(64, return_sequences=True), layers.LSTM(64), *dense_stack(3)],
        batch=64,
        steps=10,
    ),
    "lstm_text": lambda: Job(
        (100,),
        [layers.Embedding(10_000, 128), layers.LSTM(256), *dense_stack(2)],
        batch=64,
        steps=4,
    ),
    "encoder": lambda: Job(
        (200,),
        [
            layers.Embedding(10_000, 32),
            Places(),
            Transformer(2, 16, 64),
            layers.GlobalAveragePooling1D(),
            *dense_stack(2),
        ],
        batch=32,
        steps=20,
    ),
    "gpt": lambda: Job(
        (64,),
        [
            layers.Embedding(65, 128),
            Places(),
            *(Transformer(4, 32, 512, causal=True) for _ in range(4)),
            *dense_stack(65),
        ],
        batch=12,
        steps=10,
    ),
    "vit": lambda: Job(
        (32, 32, 3),
        [
            layers.Conv2D(64, 4, 4),
            layers.Reshape((64, 64)),
            Places(),
            *(Transformer(4, 16, 128) for _ in range(4)),
            layers.GlobalAveragePooling1D(),
            *dense_stack(10),
        ],
        batch=64,
        steps=4,
    ),
}
