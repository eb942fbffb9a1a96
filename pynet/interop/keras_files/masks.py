"""Finds where Keras would take padding for data, so that one file gives two results."""

import warnings
from collections.abc import Iterator

from pynet import _tree, layers
from pynet.ir.tensor import Tensor
from pynet.layers.calls import layer_call_behind
from pynet.models import Model
from pynet.models.network import Network
from pynet.ops.masks import mask_of

_MASKING = layers.Embedding, layers.Masking
_UNAWARE = layers.Conv1D, layers.DepthwiseConv1D, layers.SeparableConv1D, layers.GlobalMaxPooling1D
_IGNORING = layers.GroupNormalization, *_UNAWARE
_DROPPING = (
    layers.RNN, layers.Bidirectional, layers.TimeDistributed, layers.EinsumDense,
    layers.RMSNormalization, *_UNAWARE,
)  # fmt: skip
_MIXING = (
    layers.RNN, layers.Bidirectional, layers.GlobalAveragePooling1D, layers.Attention,
    layers.AdditiveAttention, *_IGNORING,
)  # fmt: skip
_MULTI_HEAD = layers.MultiHeadAttention, layers.GroupedQueryAttention


def warn_of_lost_masks(model: Model) -> None:
    """Name the layers that get a mask from pynet, but not from Keras."""
    networks = (x._network for x in model.walk() if isinstance(x, Model))
    if names := sorted({name for network in filter(None, networks) for name in _unmasked(network)}):
        warnings.warn(
            f'In model "{model.name}", pynet leaves out the padding in the layers {names}, but '
            "Keras 3.16 takes it for data there. On padded inputs, their results can differ.",
            stacklevel=1,
        )


def _unmasked(network: Network) -> Iterator[str]:
    kept: set[Tensor] = set()  # those whose masks Keras has too. Its operations pass on none
    for node in network.nodes:
        if (call := layer_call_behind(node)) is None:
            continue
        layer, inputs = call.function, _tree.flatten(call.args[0])
        masked = {x for x in inputs if mask_of(x) is not None}
        if isinstance(layer, _MASKING) or (masked <= kept and not isinstance(layer, _DROPPING)):
            kept.add(node)
        if masked and isinstance(layer, _MIXING) and call.kwargs.get("mask") is None:
            # Beside another tensor, such as an initial state, Keras passes no mask.
            is_ignored = isinstance(layer, _IGNORING) or len(call.sources) > len(inputs)
            yield from [layer.name] if is_ignored or masked - kept else []
        if isinstance(layer, _MULTI_HEAD):
            sequences = *call.args[:3], call.kwargs.get("value"), call.kwargs.get("key")
            masked = {x for x in sequences if mask_of(x) is not None}
            if masked - kept and call.kwargs.get("attention_mask") is None:
                yield layer.name
            if isinstance(layer, layers.MultiHeadAttention):  # it takes them off its inputs
                kept -= masked
