"""Lowering rules for convolutions: see csrc/cuda/convolution.cu."""

from pynet.compiler.plan import Unit
from pynet.compiler.planning.epilogues import Fused
from pynet.compiler.planning.lower_pooling import sliding
from pynet.compiler.planning.rules import COMMON, Context, Rules, by_rows
from pynet.compiler.planning.tasks import VECTOR_COST, Task, count
from pynet.ir.shapes import known_size
from pynet.ir.tensor import Tensor
from pynet.ops.convolution import Conv, ConvInputGradient, ConvKernelGradient

RULES = Rules(COMMON)


@RULES.lowers(Conv, ConvInputGradient, ConvKernelGradient)
def _convolution(
    op: Conv | ConvInputGradient | ConvKernelGradient, node: Tensor, context: Context
) -> list[Task]:
    first, second = node.inputs[:2]
    match op:
        case Conv():
            name, images, kernel, outputs = "conv", first, second, node
        case ConvInputGradient():
            name, images, kernel, outputs = "conv_input_gradient", node, second, first
        case _:
            name, images, kernel, outputs = "conv_kernel_gradient", first, node, second
    parameters = {
        "images": count(images.shape[:1], Unit.ROWS),
        "channels": images.shape[3],
        "filters": outputs.shape[3],
        "groups": op.groups,
        **sliding(op.window, images),
        **Fused(op).flags(),
    }
    products = known_size(outputs.shape[:3]) * known_size(kernel.shape)
    return [
        by_rows(name, node, parameters, context.target.vectors(products, node.dtype) * VECTOR_COST)
    ]
