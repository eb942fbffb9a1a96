"""A model's structure again, with new weights."""

import copy

from pynet import config
from pynet.models.model import Model
from pynet.models.sequential import Sequential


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
