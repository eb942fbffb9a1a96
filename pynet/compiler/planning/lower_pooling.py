"""The lowering rule for pooling and its gradients."""

from pynet._names import snake_case
from pynet.compiler.planning.rules import Context, lowers, rows_or_whole
from pynet.compiler.planning.tasks import Task, count, dimensions
from pynet.ir.tensor import Tensor
from pynet.ops.pooling import Pool, Unpool
from pynet.ops.window import Window


def sliding(window: Window, images: Tensor) -> dict[str, tuple[int, ...]]:
    """Return the parameters that say how a window moves over each axis of some images."""
    return {
        name: (
            length,
            span.count(length),
            span.size,
            span.stride,
            span.padding(length)[0],
            span.dilation,
        )
        for name, span, length in zip(
            ("down", "across"), window, dimensions(images)[1:3], strict=True
        )
    }


@lowers(Pool, Unpool)
def _pool(op: Pool | Unpool, node: Tensor, context: Context) -> list[Task]:
    images = node if isinstance(op, Unpool) else node.inputs[0]
    _, height, width, channels = dimensions(images)
    results = context.results(node)
    parameters = {
        "images": count(node.shape[:1]),
        **sliding(op.window, images),
        "channels": channels,
        "argmax_indices": len(results) > 1,
    }
    cost = height * width * context.target.vectors(channels, node.dtype) * 0.5
    kernel = snake_case(op.label)
    return [Task(kernel, node.dtype, rows_or_whole(node), node.inputs, results, parameters, cost)]
