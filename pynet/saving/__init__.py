"""Models in files: pynet's own format."""

from pynet.config import custom_object_scope, register_keras_serializable
from pynet.models import load_model, save_model

__all__ = ["custom_object_scope", "load_model", "register_keras_serializable", "save_model"]
