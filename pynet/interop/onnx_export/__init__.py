"""Writes a model's inference as an ONNX file, lowered from the primitives of its graph."""

import os
from collections.abc import Sequence

from pynet import runtime
from pynet._atomic import replacing
from pynet._extras import require
from pynet.compiler.pruning import prune_loops
from pynet.compiler.simplify import drop_identities, mask_late
from pynet.data.ports import Ports
from pynet.interop.onnx_export.arithmetic import mask_after_sum
from pynet.interop.onnx_export.builder import Builder
from pynet.interop.onnx_export.lowering import has_form, lower
from pynet.ir import tracing
from pynet.ir.dispatch import unrecorded
from pynet.ir.rewriting import Uses, expand, like, rewrite
from pynet.ir.tensor import Tensor
from pynet.models import Model
from pynet.training.objective import naming

OPSET = 18
_IR_VERSION = 8  # the oldest that holds this opset, so that old runtimes open the file


@unrecorded()
def export(model: Model, path: str | os.PathLike[str]) -> None:
    """Write what `predict` computes. The rows, and any other size that is None, stay free."""
    onnx = require("onnx", "export to ONNX")
    inputs, outputs = _trace(model)
    output_names = _distinct(outputs.names, inputs.names)
    builder = Builder(onnx, lower, [*inputs.names, *output_names])
    for x, name in zip(inputs.tensors, inputs.names, strict=True):
        builder.add_input(x, name)
    results = _simplified(expand(outputs.tensors, has_form))
    for y, name in zip(results, output_names, strict=True):
        builder.add_output(y, name)
    proto = onnx.ModelProto(
        opset_import=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="pynet",
        producer_version=runtime.VERSION,
    )
    proto.graph.name = model.name
    builder.write(proto.graph)
    with replacing(path) as file:
        file.write(proto.SerializeToString())


def _simplified(roots: Sequence[Tensor]) -> list[Tensor]:
    return rewrite(prune_loops(roots), _simplify_step, drop_identities, mask_after_sum, mask_late)


def _simplify_step(node: Tensor, uses: Uses) -> Tensor | None:
    op = node.op.map_graph(_simplified)
    return None if op is node.op else like(node, op, *node.inputs)


def _trace(model: Model) -> tuple[Ports, Ports]:
    """Return placeholders for the model's inputs, and its outputs for them."""
    with naming("export"):
        inputs = model._tracer.placeholders()
    with tracing.Trace(False, model._tracer.generator) as trace:
        outputs = model._tracer.predicted(inputs.structure)
    if trace.updates:
        names = [variable.name for variable in trace.updates]
        raise ValueError(
            f"export: an ONNX model keeps no state, but predicting changes {names}. Make the "
            "states inputs and outputs of the model: in place of stateful=True, give a recurrent "
            "layer return_state=True, and call it with Inputs as its initial_state."
        )
    return inputs, outputs


def _distinct(outputs: Sequence[str], inputs: Sequence[str]) -> list[str]:
    """Rename the outputs that are named like inputs: ONNX has one space of names."""
    names = list(outputs)
    for i, name in enumerate(outputs):
        if name in inputs:
            while name in (*inputs, *names):
                name += "_output"
            names[i] = name
    return names
