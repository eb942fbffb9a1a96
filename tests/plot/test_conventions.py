"""What holds for every plot."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text

import pynet
from pynet import layers, ops, optimize, plot
from tests.plot.reading import needs_dot

NAME = r"_cost in $\nonsense{$"  # matplotlib would hide it from a legend, or fail to typeset it
X = np.array([[0.0, 1], [1, 0]])


def model(*shape):
    return pynet.Sequential([pynet.Input(shape), layers.Dense(2, name=NAME)])


def result():
    return optimize.minimize(ops.square, 1.0, optimize.Newton())


NAMED = {
    "history": lambda ax: plot.history({NAME: [1, 2]}, NAME, ax=ax),
    "curves": lambda ax: plot.curves({NAME: [1, 2]}, xlabel=NAME, ax=ax),
    "activations": lambda ax: plot.activations({NAME: "relu"}, derivatives=False, ax=ax),
    "descent": lambda ax: plot.descent(ops.square, {NAME: result()}, ax=ax),
    "decision_boundary": lambda ax: plot.decision_boundary(
        model(2), pd.DataFrame(X, columns=[NAME, "b"]), [NAME, "b"], resolution=9, ax=ax
    ),
    "embedding": lambda ax: plot.embedding(model(2), NAME, X, [NAME, "b"], ax=ax),
    "confusion_matrix": lambda ax: plot.confusion_matrix([NAME], [NAME], ax=ax),
    "images": lambda ax: plot.images(X, [NAME], ax=ax),
}
ALL = NAMED | {
    "kernels": lambda ax: plot.kernels(np.ones((3, 3, 2, 2)), ax=ax),
    "feature_maps": lambda ax: plot.feature_maps(model(2, 2, 1), NAME, [X], ax=ax),
    "diagram": lambda ax: plot.diagram(model(2), ax=ax),
}


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[needs_dot] if name == "diagram" else [])
        for name in plot.__all__
        if name != "digraph"
    ],
)
def test_a_plot_uses_the_axes_that_it_is_given_or_else_a_new_figure(name):
    ax = Figure().subplots()
    assert ALL[name](ax) is ax
    assert ax.has_data()
    assert not pyplot.get_fignums()
    current = pyplot.axes()
    assert ALL[name](None).figure is not current.figure
    assert not current.has_data()


@pytest.mark.parametrize("draw", NAMED.values(), ids=NAMED)
def test_names_stay_text(draw):
    figure = draw(None).figure
    figure.canvas.draw()
    assert NAME in [text.get_text() for text in figure.findobj(Text)]


@pytest.mark.parametrize("package", ["matplotlib", "graphviz"])
def test_a_missing_package_is_named_on_first_use(package):
    script = (
        f"import sys; sys.modules[{package!r}] = None; import pynet; print('imported');"
        "pynet.plot.digraph(pynet.Input((2,)))"
    )
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ran.stdout == "imported\n"
    assert ran.stderr.endswith(f"needs the package {package} to plot: pip install {package}\n")
