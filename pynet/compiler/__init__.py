"""Turns a graph into a native program.

`specialize` and `simplify` produce the graph that all back ends share. A `Backend` plans it, with
its own rules and the passes in `planning`.
"""

from pynet.compiler.computation import Computation, check_device
from pynet.compiler.executable import BadValueError, Executable

__all__ = ["BadValueError", "Computation", "Executable", "check_device"]
