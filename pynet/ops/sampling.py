"""The primitive behind `pynet.random`."""

from pynet._typing import Shape
from pynet.ir.dispatch import recorded
from pynet.ir.tensor import Tensor
from pynet.ops.shaping import Sized, Sizes, split_sizes


class Random(Sized):
    """Standard normal or uniform float32 numbers, from an input that holds (seed, step).

    If that input is a variable, every program that draws from it also advances its step.
    A third entry is the position of the first number, for drawing a part of a larger tensor.
    """

    normal: bool
    stream: int

    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        return self.sizes, "float32"


@recorded()
def draw(state: Tensor, shape: int | Sizes, normal: bool, stream: int) -> Tensor:
    """Return standard numbers from a generator's state. `stream` sets the draws of a step apart."""
    if state.inputs or (state.shape, state.dtype) != ((2,), "int64"):
        raise ValueError(f"random: {state!r} is not the state of a generator")
    if type(stream) is not int or abs(stream) >= 1 << 31:
        raise ValueError(f"random: {stream!r} is not the number of a stream")
    sizes, unknown = split_sizes("random", shape)
    return Random(sizes, bool(normal), stream)(state, *unknown)
