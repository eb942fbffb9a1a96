"""Models from a file, or from another model's structure."""

import copy
import os
from collections.abc import Mapping
from typing import Any

from pynet import config
from pynet._formats import Path, reader
from pynet._tracebacks import hides_frames
from pynet.models.model import Model
from pynet.models.sequential import Sequential


@hides_frames
def clone_model(model: Model) -> Model:
    """Return a model of the same structure with new weights, not yet compiled."""
    if not isinstance(model, Model):
        raise TypeError(f"clone_model needs a model, not {model!r}")
    clone: Model = config.deserialize(config.serialize(model))
    if isinstance(model, Sequential) and len(clone.layers) != len(model.layers):
        raise ValueError(
            f'clone_model: model "{model.name}" has {len(model.layers)} layers, but its '
            f"constructor gives it {len(clone.layers)}. Add them all in the constructor."
        )
    originals = {x.name: x for x in model.walk() if isinstance(x, Model)}
    for inner in clone.walk():  # a model's config, like Keras's, has no place for this
        if isinstance(inner, Model) and inner.name in originals:
            inner.activity_regularizer = copy.deepcopy(originals[inner.name].activity_regularizer)
    return clone


@hides_frames
def load_model(
    filepath: Path,
    custom_objects: Mapping[str, Any] | None = None,
    compile: bool = True,
    safe_mode: bool = True,
) -> Model:
    """Return the model in a `.pynet` or `.keras` file, compiled as it was unless `compile` is off.

    `custom_objects` gives your own classes and functions by name. No file ever brings code along,
    whatever `safe_mode` says.

    >>> pynet.Sequential([pynet.Input((4,)), pynet.layers.Dense(2)]).save("model.pynet")
    >>> pynet.models.load_model("model.pynet").output_shape
    (None, 2)
    """
    module = reader(filepath, ".keras")
    model: Model = module.load(os.fspath(filepath), custom_objects, compile)
    return model
