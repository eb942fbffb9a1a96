"""The primitive behind `pynet.random`."""

from pynet._typing import Shape, override
from pynet.graph.tensor import Tensor
from pynet.ops.shaping import Sized


class Random(Sized):
    """Standard normal or uniform float32 numbers, from an input that holds (seed, step).

    If that input is a variable, every program that draws from it also advances its step.
    A third entry is the position of the first number, for drawing a part of a larger tensor.
    """

    normal: bool
    stream: int

    @override
    def infer(self, *inputs: Tensor) -> tuple[Shape, str]:
        return self.sizes, "float32"
