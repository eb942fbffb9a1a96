"""Global settings, and functions over any part of a model."""

from collections.abc import Callable
from typing import Any

from pynet import config, graph
from pynet._typing import Nested
from pynet.data.ports import Ports
from pynet.ir import dtypes, tracing
from pynet.layers import naming
from pynet.ops import window

__all__ = [
    "clear_session", "epsilon", "floatx", "function", "image_data_format", "set_floatx",
    "set_image_data_format",
]  # fmt: skip


def function(inputs: Nested, outputs: Nested) -> Callable[[Nested], Any]:
    """Compile tensors of a model as a function of others, for inference.

    The result takes arrays arranged like `inputs` and returns arrays arranged like `outputs`.
    """
    ports = Ports(inputs, "input")
    compiled = graph.function(ports.tensors, outputs)
    return lambda values: compiled(*ports.arrays(values, "function: the argument"))


def image_data_format() -> str:
    """Return where new layers expect the channels: "channels_last" or "channels_first"."""
    return window.image_data_format


def set_image_data_format(data_format: str) -> None:
    """Set where new layers expect the channels."""
    window.image_data_format = window.check_data_format(data_format)
    tracing.note_change()


def floatx() -> str:
    """Return the float type of new layers."""
    return dtypes.floatx


def set_floatx(value: str) -> None:
    """Set the float type of new layers: "float32", the fast one, or "float64"."""
    dtypes.floatx = config.check_choice("floatx", value, *dtypes.FLOATS)
    tracing.note_change()


def epsilon() -> float:
    """Return the small number that keeps logarithms and divisions in losses finite."""
    return 1e-7


def clear_session() -> None:
    """Start the numbering in default layer names again. Models hold no other global state."""
    naming.reset_names()
