"""Overruns a buffer inside a workspace, to prove that the sanitized build would notice."""

import numpy as np

from pynet import _core, graph, ops, runtime
from pynet.compiler import Computation

x, feeds = graph.placeholder((64,)), (np.ones(64, "float32"),)
program = Computation([x], [ops.softmax(x)]).executable(feeds, 1, 1)
halved = [b if b.storage else b._replace(bytes=b.bytes // 2) for b in program.plan.buffers]
program._program = _core.Program(program.plan._replace(buffers=halved), runtime.isa)
program.run(feeds, program.new_outputs(1), 0, 1)
