import csv

import pytest

from pynet import callbacks
from pynet.callbacks import Callback, CSVLogger, LambdaCallback
from tests.training.common import counting, regression, regressor

X, Y = regression(10)


def test_events_come_in_order():
    events = []
    names = [name for name in vars(Callback) if name.startswith("on_") and "on_batch" not in name]
    recorder = LambdaCallback(
        **{
            n: lambda *args, n=n: events.append(" ".join([n[3:], *map(str, args[:-1])]))
            for n in names
        }
    )
    model = regressor()
    model.fit(X, Y, 4, 3, 0, [recorder], validation_split=0.2, initial_epoch=2)
    model.predict(X, callbacks=[recorder])
    assert ", ".join(events) == (
        "train_begin, epoch_begin 2, train_batch_begin 0, train_batch_end 0, train_batch_begin 1, "
        "train_batch_end 1, test_begin, test_batch_begin 0, test_batch_end 0, test_end, "
        "epoch_end 2, train_end, predict_begin, predict_batch_begin 0, predict_batch_end 0, "
        "predict_end"
    )


class EachEpoch(Callback):
    def on_epoch_end(self, epoch, logs=None):
        super().on_epoch_end(epoch)
        logs["steps"] = self.params["steps"]


class EachBatch(Callback):
    def on_batch_end(self, batch, logs=None):
        assert "loss" in logs


@pytest.mark.parametrize(
    ("callback", "runs"),
    [(EachEpoch(), 1), (callbacks.EarlyStopping("loss"), 1), (EachBatch(), 10)],
)
def test_only_a_callback_for_batches_interrupts_the_native_loop(callback, runs):
    model = regressor()
    with counting("run") as calls:
        model.fit(X, Y, batch_size=1, callbacks=[callback], verbose=0)
    assert len(calls) == runs


def test_additions_to_the_logs_reach_the_history():
    model = regressor()
    history = model.fit(X, Y, 4, epochs=2, callbacks=[EachEpoch()], verbose=0)
    assert history is model.history
    assert history.history["steps"] == [3, 3]


@pytest.mark.parametrize(
    ("event", "updates"), [("on_batch_end", 2), ("on_epoch_begin", 6), ("on_epoch_end", 10)]
)
def test_stop_training(event, updates):
    def stop(number, logs):
        model.stop_training = number == 1

    model = regressor()
    model.fit(X, Y, 2, epochs=4, callbacks=[LambdaCallback(**{event: stop})], verbose=0)
    assert int(model.optimizer.iterations) == updates


def test_a_function_is_no_callback():
    with pytest.raises(TypeError, match="instances of"):
        regressor().fit(X, Y, callbacks=[print])


def test_csv_logger_appends_and_marks_skipped_validation(tmp_path):
    model, path = regressor(), tmp_path / "log.csv"
    path.write_text("stale")
    common = {"verbose": 0, "validation_split": 0.2, "validation_freq": 2}
    first = model.fit(X, Y, epochs=2, callbacks=[CSVLogger(path, ";")], **common).history
    model.fit(X, Y, epochs=3, initial_epoch=2, callbacks=[CSVLogger(path, ";", True)], **common)
    assert list(csv.reader(path.read_text().splitlines(), delimiter=";")) == [
        ["epoch", "loss", "val_loss"],
        ["0", str(first["loss"][0]), "NA"],
        ["1", str(first["loss"][1]), str(first["val_loss"][0])],
        ["2", str(model.history.history["loss"][0]), "NA"],
    ]


def test_csv_logger_keeps_a_name_from_being_a_formula(tmp_path):
    notes = {"=1+1": "@note", 'a,"b': -1.5}
    annotate = LambdaCallback(on_epoch_end=lambda epoch, logs: logs.update(notes))
    regressor().fit(X, Y, verbose=0, callbacks=[annotate, CSVLogger(tmp_path / "log.csv")])
    (row,) = csv.DictReader((tmp_path / "log.csv").read_text().splitlines())
    assert (row["'=1+1"], row['a,"b']) == ("'@note", "-1.5")
