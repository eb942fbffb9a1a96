"""What becomes of masks in a layer's call: it honours one, passes it on, or is refused."""

from collections.abc import Sequence
from typing import Any

from pynet import _tree
from pynet._typing import Nested
from pynet.ir import tracing
from pynet.ir.tensor import Tensor
from pynet.ops.masks import mask_of, takes_padding_for_data, with_mask


def masks_of(tensors: Nested) -> Nested:
    """Return the same structure with each tensor's mask in its place, or None if none has one."""
    masks = _tree.map_leaves(mask_of, tensors)
    return masks if any(mask is not None for mask in _tree.flatten(masks)) else None


def with_masks(tensors: Nested, masks: Nested) -> Nested:
    """Return the tensors with these masks. Those at the end may lack one."""
    remaining = iter(_tree.flatten(masks))
    return _tree.map_leaves(lambda x: with_mask(x, next(remaining, None)), tensors)


def masked_outputs(
    layer: Any, inputs: Nested, masks: Nested, outputs: Nested, inner_calls: Sequence[Any]
) -> Nested:
    """Return a layer's outputs with the masks that they should have."""
    if layer._computes_mask:
        return with_masks(outputs, tracing.call(layer.compute_mask, inputs, masks))
    if masks is not None and (layer.supports_masking or layer._wants_mask):
        if layer._is_built_in and not layer.supports_masking:
            return outputs
        first, mask = _tree.flatten(inputs)[0], _tree.flatten(masks)[0]
        return _tree.map_leaves(lambda y: _passed_on(first, mask, y), outputs)
    if masks is not None or any(masks_of(returned) is not None for *_, returned in inner_calls):
        _refuse_mixing(layer, inputs, outputs, inner_calls)
    return outputs


def _passed_on(x: Tensor, mask: Tensor | None, y: Tensor) -> Tensor:
    if mask is None or mask_of(y) is not None:
        return y
    # An output that has lost an axis may have as many features as there were steps.
    has_steps = y.ndim >= min(mask.ndim + 1, x.ndim) and y.shape[1 : mask.ndim] == mask.shape[1:]
    return with_mask(y, mask) if has_steps else y


def _refuse_mixing(layer: Any, inputs: Nested, outputs: Nested, inner_calls: Sequence[Any]) -> None:
    """Raise if the operations between these, outside any inner layer, take padding for data."""
    sources: dict[Tensor, Sequence[Tensor]] = {}
    for _, given, returned in inner_calls:
        for y in set(_tree.flatten(returned)).difference(_tree.flatten(given)):
            sources[y] = _tree.flatten(given)
    sources |= dict.fromkeys(_tree.flatten(inputs), ())
    if (node := takes_padding_for_data(_tree.flatten(outputs), sources)) is not None:
        raise ValueError(
            f"gets a mask, but its {node.op.label} combines steps without regard to it, so the "
            "padding would change the result. Global pooling and Softmax honour masks. Your own "
            "code can read one as an argument `mask=None`, or as `x._keras_mask`. To use the "
            "padding as data, leave out mask_zero or the Masking layer."
        )
