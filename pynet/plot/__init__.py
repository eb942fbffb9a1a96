"""Pictures of training, models and data, drawn with matplotlib.

Each function draws on `ax`, or on a new figure if there is none, and returns what it drew on.
"""

# ruff: noqa: E402
from pynet import _missing
from pynet._extras import require

require("matplotlib", "plot")

from pynet.plot.confusion import confusion_matrix
from pynet.plot.diagrams import diagram, digraph
from pynet.plot.grids import feature_maps, images, kernels
from pynet.plot.lines import activations, curves, history
from pynet.plot.paths import descent
from pynet.plot.scatters import decision_boundary, embedding

__all__ = [
    "activations", "confusion_matrix", "curves", "decision_boundary", "descent", "diagram",
    "digraph", "embedding", "feature_maps", "history", "images", "kernels",
]  # fmt: skip

_missing.explain_in(__name__)
