"""Plots are drawn off screen, and must never be shown."""

import matplotlib
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _figures(monkeypatch):
    for owner in pyplot, Figure:
        monkeypatch.setattr(owner, "show", lambda *_, **__: pytest.fail("show was called"))
    yield
    pyplot.close("all")
