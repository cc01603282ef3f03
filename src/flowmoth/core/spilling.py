"""Writing what does not fit in memory."""

from collections.abc import Iterator
from contextlib import contextmanager

import polars as pl

from flowmoth.errors import OutputError


@contextmanager
def needing_room(what: str, *, temporary: bool = True) -> Iterator[None]:
    """A failed write becomes a clear error. Polars raises one of its own for a full disk."""
    try:
        yield
    except (OSError, pl.exceptions.ComputeError) as error:
        advice = "; set TMPDIR to a folder with more room" if temporary else ""
        raise OutputError(f"cannot write {what}: {error}{advice}") from error
