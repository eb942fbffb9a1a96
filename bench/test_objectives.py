"""Losses and optimizers, in networks where they make up much of the work."""

import numpy as np
import pytest

import pynet
from bench.jobs import Job, Pynet, dense_stack
from bench.objectives import LOSSES, OPTIMIZERS
from bench.torch_peer import Torch
from pynet import ops

CONTENDERS = {"pynet": Pynet, "torch": Torch}
SIZES = ["small", "large"]


def job_for_loss(loss, size):
    outputs, batch, steps = {"small": (10, 32, 128), "large": (1000, 256, 8)}[size]
    return Job((16,), dense_stack(outputs, output=loss.activation), batch, steps, loss=loss)


def job_for_optimizer(optimizer, size):
    width, steps = {"small": (32, 128), "large": (1024, 16)}[size]
    return Job((width,), dense_stack(width, 10), 32, steps, optimizer=optimizer)


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("call", ["fit", "evaluate"])
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("case", LOSSES)
def test_loss(measure, case, size, call, contender):
    """Losses, for each training batch's worth of rows."""
    job = job_for_loss(LOSSES[case], size)
    assert np.isfinite(measure(getattr(CONTENDERS[contender](job), call), job.steps))


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("case", OPTIMIZERS)
def test_optimizer(measure, case, size, contender):
    """Optimizers, for each step."""
    job = job_for_optimizer(OPTIMIZERS[case], size)
    assert np.isfinite(measure(CONTENDERS[contender](job).fit, job.steps))


def own_mse(y_true, y_pred):
    return ops.mean((y_true - y_pred) ** 2, axis=-1)


def own_huber(y_true, y_pred):
    error = ops.abs(y_true - y_pred)
    return ops.mean(ops.where(error < 1, error**2 / 2, error - 0.5), axis=-1)


def own_crossentropy(y_true, y_pred):
    return -ops.sum(y_true * ops.log_softmax(y_pred), axis=-1)


class OwnAdam(pynet.optimizers.Optimizer):
    """Adam as a textbook writes it."""

    def update(self, weight, gradient, rate):
        m, v = self.slot(weight, "m"), self.slot(weight, "v")
        new_m, new_v = 0.9 * m + 0.1 * gradient, 0.999 * v + 0.001 * gradient**2
        m_hat, v_hat = new_m / (1 - 0.9**self.step), new_v / (1 - 0.999**self.step)
        return {m: new_m, v: new_v, weight: weight - rate * m_hat / (ops.sqrt(v_hat) + 1e-7)}


class OwnMomentum(pynet.optimizers.Optimizer):
    def update(self, weight, gradient, rate):
        velocity = self.slot(weight, "velocity")
        new_velocity = 0.9 * velocity + gradient
        return {velocity: new_velocity, weight: weight - rate * new_velocity}


IMITATIONS = {
    "mse": (own_mse, LOSSES, job_for_loss),
    "huber": (own_huber, LOSSES, job_for_loss),
    "categorical_crossentropy": (own_crossentropy, LOSSES, job_for_loss),
    "adam": (OwnAdam, OPTIMIZERS, job_for_optimizer),
    "momentum": (OwnMomentum, OPTIMIZERS, job_for_optimizer),
}


@pytest.mark.parametrize("contender", ["pynet", "built-in"])
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("case", IMITATIONS)
def test_own(measure, case, size, contender):
    """A user's own loss or optimizer, for each step."""
    imitation, table, make_job = IMITATIONS[case]
    job, twin = make_job(table[case]._replace(pynet=imitation), size), make_job(table[case], size)
    own, built_in = Pynet(job), Pynet(twin)
    assert own.fit() == pytest.approx(built_in.fit(), rel=1e-2)
    measure((own if contender == "pynet" else built_in).fit, job.steps)
