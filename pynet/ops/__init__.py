"""Operations on tensors, with NumPy's names and broadcasting.

Given a tensor, each returns a tensor. Given only arrays, each runs at once on the native kernels
and returns an array.
"""

from pynet.ir.tensor import library
from pynet.ops import nn as nn
from pynet.ops.contraction import dot, einsum, outer, tensordot
from pynet.ops.convolution import conv, conv_transpose, depthwise_conv
from pynet.ops.creation import (
    arange,
    convert_to_numpy,
    convert_to_tensor,
    eye,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from pynet.ops.elementwise import (
    abs,
    add,
    cast,
    clip,
    divide_no_nan,
    equal,
    floor_divide,
    greater,
    greater_equal,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    mod,
    multiply,
    negative,
    not_equal,
    power,
    reciprocal,
    sign,
    square,
    where,
)
from pynet.ops.functions import (
    ceil,
    cos,
    cosh,
    erf,
    exp,
    expm1,
    floor,
    log2,
    log10,
    log_sigmoid,
    logaddexp,
    relu,
    round,
    rsqrt,
    sigmoid,
    sin,
    sinh,
    softplus,
    sqrt,
    tan,
    tanh,
)
from pynet.ops.linear import matmul
from pynet.ops.lookup import one_hot, take, take_along_axis
from pynet.ops.matrices import diag, diagonal, trace, tril, triu
from pynet.ops.pooling import average_pool, max_pool
from pynet.ops.probability import log_softmax, softmax, softmax_cross_entropy
from pynet.ops.rectifiers import elu, gelu, leaky_relu, selu, silu, softsign
from pynet.ops.reduction import all_ as all
from pynet.ops.reduction import any_ as any
from pynet.ops.reduction import (
    argmax,
    argmin,
    logsumexp,
    max,
    mean,
    min,
    moments,
    norm,
    normalize,
    std,
    sum,
    var,
)
from pynet.ops.sequences import cumsum, diff, prod, repeat, roll, tile
from pynet.ops.shaping import (
    broadcast_to,
    expand_dims,
    moveaxis,
    ndim,
    ravel,
    reshape,
    shape,
    size,
    squeeze,
    stop_gradient,
    swapaxes,
    transpose,
)
from pynet.ops.slicing import concatenate, flip, get_item, pad, split, stack, unstack
from pynet.ops.stable import divide, log, log1p, subtract

absolute = abs
amax, amin = max, min
array = convert_to_tensor
swish = silu
true_divide = divide

__all__ = [
    "abs", "absolute", "add", "all", "amax", "amin", "any", "arange", "argmax", "argmin", "array",
    "average_pool", "broadcast_to", "cast", "ceil", "clip", "concatenate", "conv", "conv_transpose",
    "convert_to_numpy", "convert_to_tensor", "cos", "cosh", "cumsum", "depthwise_conv", "diag",
    "diagonal", "diff", "divide", "divide_no_nan", "dot", "einsum", "elu", "equal", "erf", "exp",
    "expand_dims", "expm1", "eye", "flip", "floor", "floor_divide", "full", "full_like", "gelu",
    "greater", "greater_equal", "isfinite", "isinf", "isnan", "leaky_relu", "less", "less_equal",
    "linspace", "log", "log1p", "log2", "log10", "log_sigmoid", "log_softmax", "logaddexp",
    "logical_and", "logical_not", "logical_or", "logical_xor", "logsumexp", "matmul", "max",
    "max_pool", "maximum", "mean", "min", "minimum", "mod", "moments", "moveaxis", "multiply",
    "ndim", "negative", "norm", "normalize", "not_equal", "one_hot", "ones", "ones_like", "outer",
    "pad", "power", "prod", "ravel", "reciprocal", "relu", "repeat", "reshape", "roll", "round",
    "rsqrt", "selu", "shape", "sigmoid", "sign", "silu", "sin", "sinh", "size", "softmax",
    "softmax_cross_entropy", "softplus", "softsign", "split", "sqrt", "square", "squeeze", "stack",
    "std", "stop_gradient", "subtract", "sum", "swapaxes", "swish", "take", "take_along_axis",
    "tan", "tanh", "tensordot", "tile", "trace", "transpose", "tril", "triu", "true_divide",
    "unstack", "var", "where", "zeros", "zeros_like",
]  # fmt: skip

vars(library).update({name: globals()[name] for name in __all__})
vars(library).update(get_item=get_item, public_names=__all__)
