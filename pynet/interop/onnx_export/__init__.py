"""Writes a model's inference as an ONNX file, lowered from the primitives of its graph."""

from __future__ import annotations

import os
from collections.abc import Sequence

import pynet
from pynet import _tree, graph
from pynet._atomic import replacing
from pynet._extras import require
from pynet.compiler.rewriting import Uses, rewrite
from pynet.compiler.simplify import drop_identities
from pynet.graph import tracing
from pynet.graph.tensor import Alias, Tensor
from pynet.interop.onnx_export.builder import Builder
from pynet.interop.onnx_export.lowering import lower
from pynet.layers.calls import placeholders_for
from pynet.models import Model
from pynet.training.ports import Ports

OPSET = 18
_IR_VERSION = 8  # the oldest that holds this opset, so that old runtimes open the file


def export(model: Model, path: str | os.PathLike[str]) -> None:
    """Write what `predict` computes. The rows, and any other size that is None, stay free."""
    onnx = require("onnx", "export to ONNX")
    inputs, outputs = _trace(model)
    output_names = _distinct(outputs.names, inputs.names)
    builder = Builder(onnx, lower, [*inputs.names, *output_names])
    for x, name in zip(inputs.tensors, inputs.names, strict=True):
        builder.add_input(x, name)
    results = rewrite(outputs.tensors, _drop_alias, drop_identities)
    for y, name in zip(results, output_names, strict=True):
        builder.add_output(y, name)
    proto = onnx.ModelProto(
        opset_import=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="pynet",
        producer_version=pynet.__version__,
    )
    proto.graph.name = model.name
    builder.write(proto.graph)
    with replacing(path) as file:
        file.write(proto.SerializeToString())


def _trace(model: Model) -> tuple[Ports, Ports]:
    """Return placeholders for the model's inputs, and its outputs for them."""
    if model._wiring is not None:
        declared = model._wiring.inputs
    elif model._build_arguments:
        declared = Ports(placeholders_for(model._build_arguments[0], model.dtype), "input")
    else:
        raise ValueError(f'export: model "{model.name}" is not built: call it on some data first')
    feeds = _tree.map_leaves(lambda x: graph.placeholder(x.shape, x.dtype), declared.structure)
    with tracing.Trace(False, model._tracer.generator) as trace:
        outputs = model(feeds)
    if trace.updates:
        names = [variable.name for variable in trace.updates]
        raise ValueError(f"export: an ONNX model keeps no state, but predicting changes {names}")
    output_names = model._tracer.output_names
    return Ports(feeds, "input", declared.names), Ports(outputs, "output", output_names)


def _drop_alias(node: Tensor, uses: Uses) -> Tensor | None:
    return node.inputs[0] if isinstance(node.op, Alias) else None


def _distinct(outputs: Sequence[str], inputs: Sequence[str]) -> list[str]:
    """Rename the outputs that are named like inputs: ONNX has one space of names."""
    names = list(outputs)
    for i, name in enumerate(outputs):
        if name in inputs:
            while name in (*inputs, *names):
                name += "_output"
            names[i] = name
    return names
