"""The ONNX form of random numbers."""

import math

import numpy as np

from pynet import ops
from pynet.interop.onnx_export.builder import Builder, Operator, Value, held
from pynet.interop.onnx_export.layouts import sizes_of
from pynet.ir.leaves import Variable, as_tensor
from pynet.ir.tensor import Tensor
from pynet.ops.elementwise import unify
from pynet.ops.sampling import Random


def draw(builder: Builder, node: Tensor, op: Random) -> Value | None:
    """Draw from the same distribution with the runtime's generator, unless the seed is fixed."""
    if not isinstance(node.inputs[0], Variable):
        return None
    zeros = builder.emit("ConstantOfShape", builder.vector(sizes_of(node)))
    return held(builder.emit("RandomNormalLike" if op.normal else "RandomUniformLike", zeros), node)


def seeded(node: Tensor, op: Random) -> Tensor:
    """Hash each position as csrc/kernels/random.cpp does, which gives pynet's own numbers."""
    seed, step = np.asarray(node.inputs[0].numpy()).tolist()
    key, sizes = _split_mix(_split_mix(_split_mix(seed, 0), step), op.stream), sizes_of(node)
    positions = ops.cast(as_tensor(ops.arange(math.prod(sizes))), "uint32")
    numbers = _uniform(key, positions)
    if op.normal:
        angles = (_uniform(_split_mix(key, 0), positions) - 0.5) * math.pi
        numbers = ops.sqrt(-2 * ops.log(1 - numbers)) * ops.sin(angles)
    return ops.reshape(numbers, sizes)


def _split_mix(seed: int, n: int) -> int:
    bits = (seed + (n + 1) * 0x9E3779B97F4A7C15) % 2**64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def _xor(a: Tensor, b: Tensor | int) -> Tensor:
    return Operator("BitwiseXor")(*unify(a, b))


def _murmur_mix(bits: Tensor) -> Tensor:
    bits = _xor(bits, bits // 2**16) * 0x85EBCA6B
    bits = _xor(bits, bits // 2**13) * 0xC2B2AE35
    return _xor(bits, bits // 2**16)


def _uniform(key: int, positions: Tensor) -> Tensor:
    high, low = divmod(key, 2**32)
    bits = _murmur_mix(_xor(_murmur_mix(positions + low), high))
    return ops.cast(bits // 2**8, "float32") / 2**24
