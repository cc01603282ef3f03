"""Keeping the memory of a long job level."""

import mmap
from contextlib import suppress

import numpy as np
import polars as pl
from numpy.typing import DTypeLike


def untouched_zeros(count: int, dtype: DTypeLike) -> np.ndarray:
    """Zeros that take memory only where they are written.

    `np.zeros` may clear recycled memory at once. It also asks Linux for huge pages, and the kernel
    then fills in the unused parts little by little, so that a long job seems to leak.
    """
    pages = mmap.mmap(-1, count * np.dtype(dtype).itemsize, access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):  # a system without huge pages
        pages.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(pages, dtype)


def detached(rows: pl.DataFrame) -> pl.DataFrame:
    """A copy to keep. A filtered frame's texts would keep all of its source's buffers alive."""
    return pl.read_ipc(rows.write_ipc(None, compat_level=pl.CompatLevel.oldest()).getvalue())
