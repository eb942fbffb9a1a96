"""Lowering rules for layer normalization. Other back ends compute its body."""

from pynet.compiler.cpu.lower_convolutions import RULES
from pynet.compiler.planning.rules import Context, rows_or_whole
from pynet.compiler.planning.tasks import Task, count, dimensions
from pynet.ir.shapes import known_size
from pynet.ir.tensor import Tensor
from pynet.ops.normalization import Rescale, RescaleGradient

_ROW_COST = 10.0  # nanoseconds for the sums across lanes, and the root


@RULES.lowers(Rescale, RescaleGradient)
def _rescale(op: Rescale | RescaleGradient, node: Tensor, context: Context) -> list[Task]:
    results, rows = context.results(node), node.shape[:-1]
    parameters = {"matrix_rows": count(rows), "width": dimensions(node)[-1], "centers": op.centers}
    parameters["precision"] = len(results) > 1
    kernel = "rescale" if isinstance(op, Rescale) else "rescale_gradient"
    cost = _ROW_COST * known_size(rows)
    return [Task(kernel, node.dtype, rows_or_whole(node), node.inputs, results, parameters, cost)]
