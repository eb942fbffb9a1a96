"""Models: a stack of layers, a graph of them, or a subclass of your own."""

from pynet.models.cloning import clone_model
from pynet.models.model import Model
from pynet.models.sequential import Sequential
from pynet.saving.formats import load_model, save_model

__all__ = ["Model", "Sequential", "clone_model", "load_model", "save_model"]
