"""Models: a stack of layers, a graph of them, or a subclass of your own."""

from pynet.models.files import save_model
from pynet.models.making import clone_model, load_model
from pynet.models.model import Model
from pynet.models.sequential import Sequential

__all__ = ["Model", "Sequential", "clone_model", "load_model", "save_model"]
