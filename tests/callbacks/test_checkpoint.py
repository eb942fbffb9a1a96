import pytest

import pynet
from pynet.callbacks import LambdaCallback, ModelCheckpoint
from pynet.models import load_model
from tests.saving import models


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fit(*callbacks, **options):
    model, x, y = models.trained(models.stack, 0)
    model.fit(x, y, verbose=0, callbacks=callbacks, **{"epochs": 3} | options)
    return model


def scores(*values):
    return LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(score=values[epoch]))


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*.pynet"))


def test_training_resumes_exactly_from_any_checkpoint():
    whole = fit(ModelCheckpoint("new/{epoch}/model.pynet"), epochs=5)
    resumed = load_model("new/3/model.pynet")
    resumed.fit(models.X, models.LABELS, initial_epoch=3, epochs=5, verbose=0)
    models.assert_same_weights(resumed, whole)
    models.assert_same_weights(whole, models.trained(models.stack, 5)[0])


@pytest.mark.parametrize(
    ("options", "saved"),
    [
        ({"mode": "min"}, ["2-3.0", "4-1.0"]),
        ({"mode": "max"}, ["2-3.0", "3-4.0"]),
        ({"mode": "max", "initial_value_threshold": 3.5}, ["3-4.0"]),
    ],
)
def test_only_improvements_are_saved_even_across_calls_of_fit(options, saved, tmp_path):
    best = ModelCheckpoint("{epoch}-{score:.1f}.pynet", "score", save_best_only=True, **options)
    fit(scores(float("nan"), 3, 4, 1), best, epochs=4)
    fit(scores(2), best, epochs=1)
    assert files(tmp_path) == [f"{name}.pynet" for name in saved]


def test_batches_are_counted_across_epochs(tmp_path):
    fit(ModelCheckpoint("{epoch}-{batch}.pynet", save_freq=4))
    assert files(tmp_path) == ["2-1.pynet", "3-2.pynet"]


def test_an_epoch_without_validation_saves_nothing_that_needs_it(tmp_path, capsys):
    named = ModelCheckpoint("{epoch}{val_loss!s:.0}.pynet")
    best = ModelCheckpoint("best{epoch}.pynet", save_best_only=True, verbose=1)
    fit(named, best, validation_split=0.2, validation_freq=2)
    assert files(tmp_path) == ["2.pynet", "best2.pynet"]
    assert capsys.readouterr().out.startswith("Saved best2.pynet in epoch 2, with the best val_")


def test_the_weights_of_a_model_that_cannot_be_saved_can():
    factor = pynet.Variable(1.0, trainable=False)
    model = pynet.Sequential([pynet.layers.Dense(2, lambda x: x * factor)])
    model.compile("sgd", "mse")
    arguments = models.X, models.VALUES, 32, 1, 0
    with pytest.raises(ValueError, match=r"cannot save model.*lambda"):
        model.fit(*arguments, [ModelCheckpoint("m.pynet")])
    assert int(model.optimizer.iterations) == 0
    model.fit(*arguments, [ModelCheckpoint("m.pynet", save_weights_only=True)])
    other = pynet.Sequential([pynet.Input((5,)), pynet.layers.Dense(2)])
    other.load_weights("m.pynet")
    models.assert_same_weights(other, model)


@pytest.mark.parametrize(
    ("path", "options", "error", "cause"),
    [
        ("m.h5", {}, ValueError, r"must end in \.pynet or \.keras"),
        ("m.keras", {"save_weights_only": True}, ValueError, r"\.weights\.h5"),
        ("m.pynet", {"save_freq": "batch"}, ValueError, "save_freq"),
        ("m.pynet", {"save_best_only": True}, ValueError, "'val_loss' needs validation data"),
        ("{val_accuracy}.pynet", {}, ValueError, "'val_accuracy' needs validation data"),
        ("folder.pynet", {}, IsADirectoryError, r"folder\.pynet"),
        ("file/m.pynet", {}, FileExistsError, "file"),
    ],
)
def test_what_cannot_work_is_refused_before_the_first_epoch(path, options, error, cause, tmp_path):
    (tmp_path / "folder.pynet").mkdir()
    (tmp_path / "file").touch()
    too_late = LambdaCallback(on_epoch_begin=lambda *_: pytest.fail("training began"))
    with pytest.raises(error, match=cause):
        fit(ModelCheckpoint(path, **options), too_late)


def test_an_unknown_name_in_the_path_is_explained():
    with pytest.raises(ValueError, match=r"names 'los', which is not among \['loss'"):
        fit(ModelCheckpoint("{los}.pynet"))
