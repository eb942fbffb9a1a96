"""Callbacks that decide which weights a run ends with."""

import numpy as np
import pytest

from pynet import callbacks, layers, losses, optimizers
from tests.training.common import normal, regression, regressor, stack


def test_restoring_the_best_weights_keeps_running_averages_debiased():
    x, layer = normal(32, 1), layers.BatchNormalization()
    model = stack(layer, shape=(1,), optimizer=optimizers.SGD(0.0))
    stopping = callbacks.EarlyStopping("loss", 1, patience=9, restore_best_weights=True)
    model.fit(iter([(x, x), (x + 5, x)]), epochs=2, steps_per_epoch=1, callbacks=[stopping])
    model.train_on_batch(x + 100, x)
    # Two batches are left, of which the later counts for 1 and the earlier for the momentum.
    assert layer.moving_mean.numpy() == pytest.approx(x.mean() + 100 / 1.99, 1e-4)


@pytest.mark.parametrize("metric", ["cosine_similarity", losses.cosine_similarity])
def test_cosine_similarity_improves_as_a_metric_and_as_a_loss(metric):
    model, x = stack(layers.Dense(3), metrics=[metric]), normal(64, 3)
    stopping = callbacks.EarlyStopping("cosine_similarity")
    assert len(model.fit(x, x, epochs=5, callbacks=[stopping], verbose=0).epoch) == 5


def test_terminate_on_nan_ends_a_diverging_run_without_an_error(capsys):
    model = regressor(optimizer=optimizers.SGD(1e6))
    history = model.fit(*regression(), epochs=50, callbacks=[callbacks.TerminateOnNaN()], verbose=0)
    assert len(history.epoch) < 50
    assert "diverged" in capsys.readouterr().out
    assert all(np.isfinite(weight).all() for weight in model.get_weights())
