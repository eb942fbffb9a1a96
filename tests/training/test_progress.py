import io
import re
import sys
import time
import types

import pytest

from pynet.callbacks import LambdaCallback
from tests.training.common import regression, regressor

X, Y = regression(8)
LINE = r"Epoch {}/2 - [\d.]+ m?s - loss: \d\.\d{{4}}"


class Screen(io.StringIO):
    def __init__(self, is_terminal):
        super().__init__()
        self.isatty = lambda: is_terminal

    def lines(self):
        """Return what is left to see once carriage returns have done their work."""
        lines = []
        for written in self.getvalue().split("\n"):
            line = ""
            for part in written.split("\r"):
                line = part + line[len(part) :]
            lines.append(line.rstrip())
        return lines


@pytest.mark.parametrize(
    ("place", "verbose", "has_bar"),
    [("terminal", "auto", True), ("notebook", 1, True), ("terminal", 2, False), ("log", 1, False)],
)
def test_a_bar_shows_where_someone_watches_and_leaves_a_line_an_epoch(
    place, verbose, has_bar, monkeypatch
):
    screen = Screen(place == "terminal")
    monkeypatch.setattr(sys, "stdout", screen)
    monkeypatch.setenv("COLUMNS", "70")
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    if place == "notebook":
        monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    slow = LambdaCallback(
        on_batch_begin=lambda batch, logs: time.sleep(0.11 * (batch == 0)),
        on_epoch_end=lambda epoch, logs: print("note"),
    )
    regressor().fit(X, Y, 4, epochs=2, verbose=verbose, callbacks=[slow])
    bar = r"\rEpoch 2/2 - 1/2 \|.+\| \d\d:\d\d left, loss: \d"
    assert bool(re.search(bar, screen.getvalue())) == has_bar == ("\r" in screen.getvalue())
    wanted = ["note", LINE.format(1), "note", LINE.format(2), ""]
    assert all(re.fullmatch(*pair) for pair in zip(wanted, screen.lines(), strict=True))


def test_evaluate_prints_one_line_unless_silenced(capsys):
    model = regressor()
    model.fit(X, Y, verbose=0)
    model.evaluate(X, Y, verbose=0)
    loss = model.evaluate(X, Y)
    assert re.fullmatch(rf"[\d.]+ m?s - loss: {loss:.4f}\n", capsys.readouterr().out)
