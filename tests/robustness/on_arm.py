"""A pytest plugin that runs every program in arm_server.cpp, started by $PYNET_ARM_SERVER."""

import os
import shlex
import struct
import subprocess

import numpy as np

from pynet import _core, runtime
from pynet.compiler import computation, executable
from pynet.compiler.cpu import Cpu

server = subprocess.Popen(
    shlex.split(os.environ["PYNET_ARM_SERVER"]), stdin=subprocess.PIPE, stdout=subprocess.PIPE
)


def encode(value):
    """Return a record's bytes. Lists, arrays and strings start with their length; tuples don't."""
    match value:
        case tuple():
            return b"".join(map(encode, value))
        case list():
            return encode((len(value), *value))
        case str():
            return encode(len(value)) + value.encode()
        case np.ndarray():
            return encode(value.nbytes) + value.tobytes()
        case float():
            return struct.pack("d", value)
    return struct.pack("q", value)


def buffer_record(buffer):
    contents = () if buffer.storage is None else np.asarray(buffer.storage)
    return (
        buffer.place,
        buffer.bytes,
        contents,
        buffer.written,
        buffer.row_bytes,
        buffer.slice_bytes,
    )


def instruction_record(call):
    parameters = [
        (name, np.array(value, "int64").ravel().tolist()) for name, value in call.parameters.items()
    ]
    operands, zero_copy = (list(map(tuple, records)) for records in (call.operands, call.zero_copy))
    return parameters, call.kernel, call.type, operands, zero_copy, call.calls, call.extent


def loop_record(loop):
    extent = False if loop.extent is None else (True, loop.extent)
    costs = float(loop.fixed_cost), float(loop.row_cost)
    instructions = list(map(instruction_record, loop.instructions))
    return (
        extent,
        loop.chunk,
        loop.parts,
        costs,
        loop.updates,
        instructions,
        list(map(tuple, loop.repeats)),
    )


def feed_record(feed, port):
    kind, item_bytes = ord(feed.dtype.kind), feed.dtype.itemsize
    if port.sparse:
        indices = feed.starts.itemsize, feed.starts, feed.columns, len(feed.values)
        return kind, item_bytes, port.size, 0, feed.values, indices
    return kind, item_bytes, port.size, port.per_row * port.size * item_bytes, feed, 0


class RemoteProgram:
    def __init__(self, plan, isa):
        self.plan = plan
        phases = [
            [list(map(loop_record, phase)) for phase in part] for part in (plan.prologue, plan.step)
        ]
        self.code = encode(
            (plan.feeds, plan.outputs, *phases, plan.parts, plan.prologue_counts_rows)
        )

    def run(self, feeds, outputs, order, start, stop, batch_size, threads, *_):
        buffers = self.plan.buffers
        call = (
            list(map(feed_record, feeds, self.plan.feeds)),
            list(outputs),
            [] if order is None else np.asarray(order).tolist(),
            (start, stop, batch_size, min(threads, runtime.get_num_threads())),
        )
        server.stdin.write(encode(list(map(buffer_record, buffers))) + self.code + encode(call))
        server.stdin.flush()
        position, threads, failed, *fault = struct.unpack("5qd", server.stdout.read(48))
        for result in *outputs, *(buffer.storage for buffer in buffers if buffer.written):
            server.stdout.readinto(result)
        return position, threads, tuple(fault) if failed else None


executable.Program, _core.INSTRUCTION_SETS, runtime.isa = RemoteProgram, {"neon": 16}, "neon"
computation.BACKENDS["neon"] = Cpu("neon", 16)
