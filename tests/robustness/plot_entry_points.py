"""Every public way to hand arrays to `pynet.plot`, by name."""

import numpy as np
from matplotlib.figure import Figure

import pynet
from pynet import layers, plot
from tests.robustness.odd_arrays import function

ROWS = (5,)


def drawing(draw, *shapes):
    """Return an entry whose results are the numbers that ended up on the axes."""

    def run(*arrays):
        ax = Figure().add_subplot()
        draw(*arrays, ax=ax)
        pictures = [np.ma.getdata(picture.get_array()) for picture in ax.images]
        points = [np.ma.getdata(group.get_offsets()) for group in ax.collections]
        return pictures, points, [line.get_xydata() for line in ax.lines]

    return function(run, *shapes, takes_text=len(shapes) > 1)  # the second holds labels


def probed(draw, layer, shape, *others):
    def run(*arrays, ax):
        draw(pynet.Sequential([pynet.Input(shape[1:]), layer()]), 0, *arrays, ax=ax)

    return drawing(run, shape, *others)


def boundary(x, y, ax):
    plot.decision_boundary(lambda points: points[:, 0] > 0.4, x, y, resolution=4, ax=ax)


PLOTS = {
    "plot.confusion_matrix": drawing(plot.confusion_matrix, ROWS, ROWS),
    "plot.curves": drawing(lambda x, ax: plot.curves({"a": x}, ax=ax), ROWS),
    "plot.decision_boundary": drawing(boundary, (5, 2), ROWS),
    "plot.embedding": probed(plot.embedding, lambda: layers.Dense(3), (5, 3), ROWS),
    "plot.feature_maps": probed(plot.feature_maps, lambda: layers.Conv2D(1, 2), (1, 3, 3, 1)),
    "plot.history": drawing(lambda x, ax: plot.history({"loss": x}, ax=ax), ROWS),
    "plot.images": drawing(plot.images, (2, 3, 5)),
    "plot.kernels": drawing(plot.kernels, (3, 3, 1, 2)),
}
