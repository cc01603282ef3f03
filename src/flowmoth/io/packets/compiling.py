"""How the meter's loops are compiled. They read hostile bytes, so every index is checked."""

from collections.abc import Callable
from types import FunctionType, SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from flowmoth.core.jit import kernel

INTERPRETED_BYTES = 100_000

Record: TypeAlias = Any
"""One element of a structured array, whose fields compiled code reaches as attributes."""

as_int: Any = np.int64
"""Widens a byte or an unsigned field, which `int` does not do in compiled code."""

# Nothing here allocates, and counting references to arrays would cost more than the decoding.
# Nor is there an array expression to rewrite.
_PLAIN: dict[str, Any] = {"_nrt": False, "no_cfunc_wrapper": True, "no_rewrites": True}
checked_loop = kernel(boundscheck=True, **_PLAIN)

# A function that only a loop calls needs no entry from Python, which shortens the first run.
checked_step = kernel(boundscheck=True, cache=False, no_cpython_wrapper=True, **_PLAIN)

# For a loop whose range is the length of its arrays. Without checks it is vectorised.
bounded_step = kernel(boundscheck=False, cache=False, no_cpython_wrapper=True, **_PLAIN)


class ReaderOnDemand:
    """A loop that reads messages, run as plain Python until they add up to INTERPRETED_BYTES.

    Compiling one takes a second, which a small capture should not wait for. The loop takes bytes,
    MESSAGE records, an array to fill and room for text.
    """

    def __init__(self, loop: Any):
        self._loop = loop
        self._bytes = 0

    def __call__(
        self, bodies: np.ndarray, messages: np.ndarray, found: np.ndarray, text: np.ndarray
    ) -> int:
        self._bytes += int(messages["length"].sum())
        if self._bytes >= INTERPRETED_BYTES:
            return self._loop(bodies, messages, found, text)
        # A memoryview gives Python's integers, where NumPy's bytes would overflow.
        records = messages.view(np.recarray), found.view(np.recarray)
        return _interpreted(self._loop)(bodies.data, *records, text.data)


def _interpreted(loop: Any) -> Callable[..., Any]:
    """The loop's own function, in a copy of its module where no step is compiled."""
    module = loop.py_func.__globals__ | {"as_int": int, "np": SimpleNamespace(uint64=int)}
    for name, value in module.items():
        if hasattr(value, "py_func"):
            module[name] = FunctionType(value.py_func.__code__, module)
        elif isinstance(value, np.ndarray | np.generic):
            module[name] = value.tolist()
    return module[loop.py_func.__name__]
