"""What Keras's configs leave out. pynet refuses it, or notes it under a key that Keras ignores."""

from collections.abc import Mapping
from typing import Any

from pynet import _tree
from pynet.interop.keras_files.weights import Layout
from pynet.layers.recurrent import RNN
from pynet.models import Model
from pynet.saving import pynet_files
from pynet.saving.layer_records import layers_of, state_of

_BUILT_IN_STATE = "evidence", "noise", "own_mean", "seed_generator", "shuffles"


def refuse_own_state(model: Model) -> None:
    """Raise if a layer has a variable from `add_state`, for which Keras has no place.

    A stateful recurrent layer's are left out, as Keras leaves out its own.
    """
    for layer in layers_of(model):
        recurrent = set(_tree.flatten(layer.states if isinstance(layer, RNN) else None))
        for role, variable in state_of(layer).items():
            if role.partition("#")[0] not in _BUILT_IN_STATE and variable not in recurrent:
                raise ValueError(
                    f"Keras's files cannot hold the state {variable.name!r}. Use a .pynet file, "
                    "or add_weight(trainable=False)."
                )


def refuse_changes(model: Model, include_optimizer: bool) -> None:
    """Raise if a setting is not what the constructors would make it when the file is loaded."""
    if changed := pynet_files.settings_beyond_configs(model, include_optimizer):
        raise ValueError(
            f"a .keras file would lose {', '.join(changed)}, which the constructors set otherwise. "
            "Use a .pynet file, or pass the value through a constructor and get_config."
        )


def frozen(layout: Layout) -> dict[str, list[bool]]:
    """Return by path whether a layer and each of its weights is trainable, unless all are."""
    flags = {
        path: [bool(layer.trainable), *(bool(x.trainable) for x in layer._own_weights())]
        for layer, path in layout.layers().items()
    }
    return {path: own for path, own in flags.items() if not all(own)}


def freeze(layout: Layout, saved: Mapping[str, list[bool]]) -> None:
    """Undo `frozen`."""
    for layer, path in layout.layers().items():
        weights = layer._own_weights()
        layer._trainable, *flags = saved.get(path, [True] * (1 + len(weights)))
        for weight, flag in zip(weights, flags, strict=True):
            weight.trainable = flag


def undecayed(model: Model) -> dict[str, Any]:
    """Return the arguments of `exclude_from_weight_decay`, with weights as their positions."""
    spared, patterns = model.optimizer._undecayed
    positions = [i for i, weight in enumerate(model.weights) if weight in spared]
    return {"weights": positions, "patterns": list(patterns)}


def spare(model: Model, saved: Mapping[str, Any]) -> None:
    """Undo `undecayed`."""
    weights = model.weights
    spared = [weights[i] for i in saved["weights"]]
    model.optimizer.exclude_from_weight_decay(spared, saved["patterns"])
