"""Turns a graph into a native program.

`specialize` and `simplify` produce the graph that all back ends share; `cpu` plans it.
"""

from pynet.compiler.computation import Computation
from pynet.compiler.executable import BadValueError, Executable

__all__ = ["BadValueError", "Computation", "Executable"]
