"""Each loss and optimizer, beside its counterpart in PyTorch."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from torch import optim
from torch.nn import functional as F

from pynet import losses, optimizers


class Loss(NamedTuple):
    pynet: Any
    torch: Callable  # of (outputs, targets)
    targets: Callable  # of (rng, rows, outputs)
    activation: str | None = None


class Optimizer(NamedTuple):
    pynet: Callable
    torch: Callable  # of the parameters


def labels(rng, rows, outputs):
    return rng.integers(outputs, size=rows)


def one_hot(rng, rows, outputs):
    return np.eye(outputs, dtype=np.float32)[labels(rng, rows, outputs)]


def bits(rng, rows, outputs):
    return rng.integers(2, size=(rows, outputs)).astype(np.float32)


def signs(rng, rows, outputs):
    return 2 * bits(rng, rows, outputs) - 1


def amounts(rng, rows, outputs):
    return rng.uniform(0.5, 3, (rows, outputs)).astype(np.float32)


def distributions(rng, rows, outputs):
    weights = amounts(rng, rows, outputs)
    return weights / weights.sum(-1, keepdims=True)


def categorical_hinge(scores, y):
    return F.relu(1 + ((1 - y) * scores).amax(-1) - (y * scores).sum(-1)).mean()


def log_cosh(outputs, y):
    error = outputs - y
    return (error + F.softplus(-2 * error)).mean() - np.log(2)


LOSSES = {
    "sparse_categorical_crossentropy": Loss(
        losses.SparseCategoricalCrossentropy(from_logits=True),
        lambda y, labels: F.cross_entropy(y.flatten(0, -2), labels.flatten()),
        labels,
    ),
    "categorical_crossentropy": Loss(
        losses.CategoricalCrossentropy(from_logits=True), F.cross_entropy, one_hot
    ),
    "label_smoothing": Loss(
        losses.CategoricalCrossentropy(from_logits=True, label_smoothing=0.1),
        partial(F.cross_entropy, label_smoothing=0.1),
        one_hot,
    ),
    "binary_crossentropy": Loss(
        losses.BinaryCrossentropy(from_logits=True), F.binary_cross_entropy_with_logits, bits
    ),
    "hinge": Loss("hinge", lambda p, y: F.relu(1 - p * y).mean(), signs),
    "squared_hinge": Loss("squared_hinge", lambda p, y: F.relu(1 - p * y).square().mean(), signs),
    "categorical_hinge": Loss("categorical_hinge", categorical_hinge, one_hot),
    "kl_divergence": Loss(
        "kl_divergence",
        lambda p, y: F.kl_div(p.log(), y, reduction="batchmean"),
        distributions,
        "softmax",
    ),
    "mse": Loss("mse", F.mse_loss, amounts),
    "mae": Loss("mae", F.l1_loss, amounts),
    "mape": Loss("mape", lambda p, y: 100 * ((p - y) / y).abs().mean(), amounts),
    "msle": Loss("msle", lambda p, y: F.mse_loss(p.log1p(), y.log1p()), amounts, "softplus"),
    "huber": Loss("huber", F.huber_loss, amounts),
    "log_cosh": Loss("log_cosh", log_cosh, amounts),
    "poisson": Loss("poisson", partial(F.poisson_nll_loss, log_input=False), amounts, "softplus"),
}


def alike(ours, theirs, **settings):
    """Pair two optimizers that take the same settings, with PyTorch's fused kernel."""
    return Optimizer(
        partial(ours, 1e-3, **settings), partial(theirs, lr=1e-3, fused=True, **settings)
    )


OPTIMIZERS = {
    "sgd": alike(optimizers.SGD, optim.SGD),
    "momentum": alike(optimizers.SGD, optim.SGD, momentum=0.9),
    "nesterov": alike(optimizers.SGD, optim.SGD, momentum=0.9, nesterov=True),
    "adam": alike(optimizers.Adam, optim.Adam),
    "amsgrad": alike(optimizers.Adam, optim.Adam, amsgrad=True),
    "adamw": alike(optimizers.AdamW, optim.AdamW, weight_decay=0.004),
    "adagrad": alike(optimizers.Adagrad, optim.Adagrad, initial_accumulator_value=0.1),
    # PyTorch has no fused RMSprop.
    "rmsprop": Optimizer(optimizers.RMSprop, partial(optim.RMSprop, lr=1e-3, alpha=0.9)),
}
