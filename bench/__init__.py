"""Benchmarks of pynet beside its peers, each at its best settings."""

import ctypes
import os
import platform

# Idle workers spin for some milliseconds before they sleep, on cores that the next library needs.
SETTLING_SECONDS = 0.05

# These pin the BLAS of NumPy and SciPy to one kernel, which may be older than the processor.
for _name in "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE":
    os.environ.pop(_name, None)


def keep_freed_memory():
    """Stop glibc from returning buffers to the system, which can halve PyTorch's speed."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, most_mappings, mallopt = -1, -4, ctypes.CDLL(None).mallopt
        assert mallopt(trim_threshold, -1) and mallopt(most_mappings, 0)
