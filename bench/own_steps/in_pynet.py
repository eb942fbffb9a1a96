"""Runs a case in pynet: in `fit`, under `pynet.function`, or undecorated."""

from functools import partial

import numpy as np

import pynet
from bench.own_steps.cases import Library
from pynet import GradientTape, losses, ops


def _logits_first(loss):
    return staticmethod(lambda outputs, targets: loss(targets, outputs))


class Tapes(Library):
    """The steps' vocabulary, as a user of TensorFlow and Keras would write it."""

    array, concatenate = staticmethod(np.asarray), staticmethod(ops.concatenate)
    exp, softmax = staticmethod(ops.exp), staticmethod(ops.softmax)
    norm = staticmethod(partial(ops.norm, axis=1))
    largest = staticmethod(partial(ops.max, axis=1))
    binary = _logits_first(losses.BinaryCrossentropy(from_logits=True))
    sparse = _logits_first(losses.SparseCategoricalCrossentropy(from_logits=True))
    soft = _logits_first(losses.CategoricalCrossentropy(from_logits=True))
    squared, huber = _logits_first(losses.MeanSquaredError()), _logits_first(losses.Huber())

    def __init__(self, case):
        seed = pynet.random.SeedGenerator(0)
        self.normal = partial(pynet.random.normal, seed=seed)
        self.uniform = partial(pynet.random.uniform, seed=seed)
        super().__init__(case)
        self.models = case.networks
        self.networks = {name: partial(model, training=True) for name, model in self.models.items()}
        self.optimizers = {names: pynet.optimizers.Adam() for names in case.optimized}

    def minimize(self, loss, *names):
        with GradientTape() as tape:
            value = loss()
        weights = [weight for name in names for weight in self.models[name].trainable_weights]
        self.optimizers[names].apply(tape.gradient(value, weights), weights)
        return value

    def slope(self, function, x):
        x = ops.convert_to_tensor(x)
        with GradientTape() as tape:
            tape.watch(x)
            results = function(x)
        return tape.gradient(results[0], x), *results

    def follow(self, name, leader, rate):
        for own, other in zip(self.models[name].weights, self.models[leader].weights, strict=True):
            own.assign(own + rate * (other - own))

    def pick(self, x, columns):
        return ops.take_along_axis(x, columns[:, None], axis=1)[:, 0]


class Undecorated:
    """A Python loop over NumPy batches, in which each operation runs as it is reached."""

    def __init__(self, case):
        self.step, self.batches = partial(case.step, Tapes(case)), case.batches()

    def run(self, steps):
        for batch in self.batches[:steps]:
            loss = self.step(*batch)
        return float(loss)


class Function(Undecorated):
    """The same loop, with the step under `pynet.function`."""

    def __init__(self, case):
        super().__init__(case)
        self.step = pynet.function(self.step)


class OwnStep(pynet.Model):
    """A model whose `train_step` is a case's step."""

    def __init__(self, case):
        super().__init__()
        self.networks, self.library, self.step = case.networks, Tapes(case), case.step

    def train_step(self, data):
        batch, _, _ = pynet.utils.unpack_x_y_sample_weight(data)
        return {"loss": self.step(self.library, *batch)}


class Fit:
    """One epoch of `fit`. It takes the batches in order, as the loops do."""

    def __init__(self, case):
        self.case, self.model = case, OwnStep(case)
        self.model.compile()

    def run(self, steps):
        batch = self.case.batch
        data = tuple(x[: steps * batch] for x in self.case.data)
        history = self.model.fit(data, batch_size=batch, shuffle=False, verbose=0).history
        return history["loss"][-1]
