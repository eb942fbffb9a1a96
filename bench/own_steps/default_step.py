"""The built-in step of `fit`, beside the same step as a user would write it out."""

import pynet
from bench.workloads import WORKLOADS
from tests.training.own_steps import WrittenOut

NETWORKS = {f"default-{name}": WORKLOADS[name] for name in ("digits", "mlp", "lenet")}


class Classifier:
    """One epoch of `fit` on a job, with shuffling and accuracy, by a model of the given class."""

    def __init__(self, job, kind=pynet.Model):
        inputs = pynet.Input(job.shape)
        self.job, self.model = job, kind(inputs, job.model(inputs))
        self.model.compile(job.optimizer.pynet(), job.loss.pynet, metrics=["accuracy"])

    def run(self, steps):
        job, rows = self.job, slice(steps * self.job.batch)
        history = self.model.fit(job.x[rows], job.y[rows], batch_size=job.batch, verbose=0).history
        return history["loss"][-1]


def written_out(job):
    """Return the contender whose model has its own `train_step`."""
    return Classifier(job, WrittenOut)
