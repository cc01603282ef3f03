"""How the meter's loops are compiled. They read hostile bytes, so every index is checked."""

from typing import Any, TypeAlias

import numpy as np

from flowmoth.core.jit import kernel

Record: TypeAlias = Any
"""One element of a structured array, whose fields compiled code reaches as attributes."""

as_int: Any = np.int64
"""Widens a byte or an unsigned field, which `int` does not do in compiled code."""

# Nothing here allocates, and counting references to arrays would cost more than the decoding.
checked_loop = kernel(boundscheck=True, _nrt=False, no_cfunc_wrapper=True)

# A function that only a loop calls needs no entry from Python, which shortens the first run.
checked_step = kernel(boundscheck=True, _nrt=False, no_cfunc_wrapper=True, no_cpython_wrapper=True)

# For a loop whose range is the length of its arrays. Without checks it is vectorised.
bounded_step = kernel(_nrt=False, no_cfunc_wrapper=True, no_cpython_wrapper=True)
