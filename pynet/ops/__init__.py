"""Operations on tensors, with NumPy's names and broadcasting.

Given a tensor, each returns a tensor. Given only arrays, each runs at once on the native kernels
and returns an array.
"""

from pynet import _names
from pynet.ir.tensor import library
from pynet.ops import image as image
from pynet.ops import masks, reduction, slicing
from pynet.ops import nn as nn
from pynet.ops.attention import *
from pynet.ops.blocks import *
from pynet.ops.contraction import *
from pynet.ops.control import *
from pynet.ops.convolution import *
from pynet.ops.creation import *
from pynet.ops.elementwise import *
from pynet.ops.functions import *
from pynet.ops.inverses import *
from pynet.ops.linear import *
from pynet.ops.lookup import *
from pynet.ops.matrices import *
from pynet.ops.normalization import *
from pynet.ops.pooling import *
from pynet.ops.probability import *
from pynet.ops.rectifiers import *
from pynet.ops.reduction import *
from pynet.ops.scattering import *
from pynet.ops.sequences import *
from pynet.ops.shaping import *
from pynet.ops.slicing import *
from pynet.ops.sorting import *
from pynet.ops.stable import *

absolute = abs
all, any = reduction.all_, reduction.any_
amax, amin = max, min
array = convert_to_tensor
swish = silu
true_divide = divide

__all__ = _names.exported(globals())

vars(library).update({name: globals()[name] for name in __all__})
vars(library).update(get_item=slicing.subscript, mask_of=masks.mask_of, public_names=__all__)
