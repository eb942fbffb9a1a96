"""Runs a job in eager PyTorch, with the data already in tensors."""

import pytest
import torch

from bench.jobs import PREDICTION_BATCH
from bench.objectives import OPTIMIZERS
from bench.torch_layers import Translator, chain


class Torch:
    def __init__(self, job):
        self.job, self.translator = job, Translator()
        self.x, self.y = torch.from_numpy(job.x), torch.from_numpy(job.y)
        self.network = chain(*map(self.translator.translate, job.layers))
        self.optimizer = job.optimizer.torch(self.translator.parameters)
        assert self._loss(slice(job.batch)).item() == pytest.approx(job.sample_loss(), rel=1e-4)

    def _loss(self, rows):
        return self.job.loss.torch(self.network(self.x[rows]), self.y[rows])

    def fit(self):
        self.translator.training = True
        for rows in torch.randperm(len(self.x)).split(self.job.batch):
            self.optimizer.zero_grad()
            loss = self._loss(rows)
            loss.backward()
            self.optimizer.step()
        self.translator.training = False
        return loss.item()

    @torch.inference_mode()
    def predict(self):
        return torch.cat([self.network(x) for x in self.x.split(PREDICTION_BATCH)]).numpy()

    @torch.inference_mode()
    def evaluate(self):
        starts = range(0, len(self.x), PREDICTION_BATCH)
        losses = [self._loss(slice(start, start + PREDICTION_BATCH)) for start in starts]
        return torch.stack(losses).mean().item()


def stepper(network, loss_of):
    """Return the counterpart of train_on_batch, with fused Adam. The loss takes targets first."""
    optimizer = OPTIMIZERS["adam"].torch(list(network.parameters()))

    def step(x, y):
        optimizer.zero_grad()
        loss = loss_of(y, network(x))
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
