"""Reads back what a plot shows."""

import shutil

import numpy as np
import pytest

needs_dot = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz's dot is not installed")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def axis_labels(ax):
    return ax.get_xlabel(), ax.get_ylabel()


def lines(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def points(ax):
    """Return the scattered points by their label."""
    named = [one for one in ax.collections if one.get_label() in legend(ax)]
    return {one.get_label(): np.asarray(one.get_offsets()) for one in named}


def texts(ax):
    return [text.get_text() for text in ax.texts]


def rendered_at(ax, places):
    """Return the RGB colour that the finished picture has at each place, in data units."""
    ax.figure.canvas.draw()
    pixels = np.asarray(ax.figure.canvas.buffer_rgba())[::-1, :, :3] / 255
    columns, rows = ax.transData.transform(places).astype(int).T
    return pixels[rows, columns]
