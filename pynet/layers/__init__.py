"""The building blocks of models, with Keras's names, arguments and weight layouts."""

from pynet import _names
from pynet.layers.activation import *
from pynet.layers.attention import *
from pynet.layers.augmentation import *
from pynet.layers.base import *
from pynet.layers.cells import *
from pynet.layers.conv_lstm import *
from pynet.layers.convolution import *
from pynet.layers.core import *
from pynet.layers.einsum_dense import *
from pynet.layers.merging import *
from pynet.layers.normalization import *
from pynet.layers.pooling import *
from pynet.layers.recurrent import *
from pynet.layers.reshaping import *
from pynet.layers.stochastic import *
from pynet.layers.wrappers import *

MaxPool1D, MaxPool2D = MaxPooling1D, MaxPooling2D
AvgPool1D, AvgPool2D = AveragePooling1D, AveragePooling2D
GlobalMaxPool1D, GlobalMaxPool2D = GlobalMaxPooling1D, GlobalMaxPooling2D
GlobalAvgPool1D, GlobalAvgPool2D = GlobalAveragePooling1D, GlobalAveragePooling2D
Convolution1D, Convolution2D = Conv1D, Conv2D
MaxPool3D, GlobalMaxPool3D = MaxPooling3D, GlobalMaxPooling3D
AvgPool3D, GlobalAvgPool3D = AveragePooling3D, GlobalAveragePooling3D
Convolution3D = Conv3D
GroupQueryAttention = GroupedQueryAttention

__all__ = _names.exported(globals())
