"""What becomes of masks in a layer's call: it honours one, passes it on, or is refused."""

from collections.abc import Sequence
from typing import Any

from pynet import _tree
from pynet._typing import Nested
from pynet.ir import tracing
from pynet.ir.tensor import Tensor, in_order
from pynet.ops.masks import keeps_steps, mask_of, with_mask
from pynet.ops.shaping import Size


def masks_of(tensors: Nested) -> Nested:
    """Return the same structure with each tensor's mask in its place, or None if none has one."""
    masks = _tree.map_leaves(mask_of, tensors)
    return masks if any(mask is not None for mask in _tree.flatten(masks)) else None


def with_masks(tensors: Nested, masks: Nested) -> Nested:
    """Return the tensors with these masks. Those at the end may lack one."""
    remaining = iter(_tree.flatten(masks))
    return _tree.map_leaves(lambda x: with_mask(x, next(remaining, None)), tensors)


def step_mask(mask: Tensor | None, x: Tensor) -> Tensor | None:
    """Return a mask for a sequence's rows and steps. One for whole rows says nothing of steps."""
    if mask is None or mask.ndim < 2:
        return None
    sizes = zip(mask.shape[1:2], x.shape[1:2], strict=True)
    if any(a != b and None not in (a, b) for a, b in sizes):
        raise ValueError(f"a mask of shape {mask.shape} doesn't suit its steps")
    return mask if mask.ndim == 2 else mask.astype("float32").max(range(2, mask.ndim)) > 0


def masked_outputs(
    layer: Any, inputs: Nested, masks: Nested, outputs: Nested, inner_calls: Sequence[Any]
) -> Nested:
    """Return a layer's outputs with the masks that they should have."""
    if layer._computes_mask:
        return with_masks(outputs, tracing.call(layer.compute_mask, inputs, masks))
    if masks is None:
        return outputs
    if layer.supports_masking:
        mask = next(mask for mask in _tree.flatten(masks) if mask is not None)
        return _tree.map_leaves(lambda y: _passed_on(mask, y), outputs)
    if not layer._wants_mask and _mixes_steps(inputs, outputs, inner_calls):
        raise ValueError(_CURE if layer._is_built_in else f"{_CURE} {_CURE_FOR_USERS}")
    return outputs


_CURE = (
    "gets a mask, but combines steps without regard to it, so the padding would change its result. "
    "To use the padding as data, leave out mask_zero or the Masking layer."
)
_CURE_FOR_USERS = (
    "To honour the mask, give `call` an argument `mask=None`; to pass it on, set "
    "`self.supports_masking = True`."
)


def _passed_on(mask: Tensor, y: Tensor) -> Tensor:
    has_steps = y.ndim >= mask.ndim and y.shape[1 : mask.ndim] == mask.shape[1:]
    return with_mask(y, mask) if has_steps and mask_of(y) is None else y


def _mixes_steps(inputs: Nested, outputs: Nested, inner_calls: Sequence[Any]) -> bool:
    """Say whether the operations between these, outside any inner layer, lose a mask."""
    sources: dict[Tensor, Sequence[Tensor]] = {}
    for _, given, returned in inner_calls:
        for y in set(_tree.flatten(returned)).difference(_tree.flatten(given)):
            sources[y] = _tree.flatten(given)
    sources |= dict.fromkeys(_tree.flatten(inputs), ())
    return any(
        mask_of(x) is not None and not keeps_steps(node, index)
        for node in in_order(_tree.flatten(outputs), lambda y: sources.get(y, y.inputs))
        if node not in sources and not isinstance(node.op, Size)
        for index, x in enumerate(node.inputs)
    )
