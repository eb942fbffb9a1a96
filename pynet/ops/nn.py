"""The operations of neural networks, under the second name that Keras gives them."""

from pynet.ops.attention import dot_product_attention
from pynet.ops.convolution import conv, conv_transpose, depthwise_conv
from pynet.ops.functions import log_sigmoid, relu, sigmoid, softplus
from pynet.ops.lookup import one_hot
from pynet.ops.normalization import layer_normalization, rms_normalization
from pynet.ops.pooling import average_pool, max_pool
from pynet.ops.probability import log_softmax, softmax
from pynet.ops.rectifiers import elu, gelu, leaky_relu, selu, silu, softsign
from pynet.ops.reduction import moments, normalize

swish = silu

__all__ = [
    "average_pool", "conv", "conv_transpose", "depthwise_conv", "dot_product_attention", "elu",
    "gelu", "layer_normalization", "leaky_relu", "log_sigmoid", "log_softmax", "max_pool",
    "moments", "normalize", "one_hot", "relu", "rms_normalization", "selu", "sigmoid", "silu",
    "softmax", "softplus", "softsign", "swish",
]  # fmt: skip
