"""Writing a stream of frames as one CSV or Parquet file."""

import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import polars as pl

from flowmoth.io.text import with_formula_guards


def _write_csv(frames: Iterator[pl.DataFrame], file: BinaryIO) -> None:
    as_text = with_formula_guards(pl.col(pl.String))
    for place, frame in enumerate(frames):
        file.write(frame.with_columns(as_text).write_csv(include_header=not place).encode())


def _write_parquet(frames: Iterator[pl.DataFrame], file: BinaryIO) -> None:
    """Polars has no stable way to write a stream of frames as one file, but streams from files."""
    with tempfile.TemporaryDirectory(prefix="flowmoth-") as folder:
        parts = []
        try:
            for place, frame in enumerate(frames):
                parts.append(Path(folder, str(place)))
                frame.write_parquet(parts[-1], compression="lz4", statistics=False)
            pl.scan_parquet(parts, glob=False, hive_partitioning=False).sink_parquet(file)
        except pl.exceptions.ComputeError as error:
            if number := re.search(r"\(os error (\d+)\)", str(error)):
                raise OSError(int(number[1]), os.strerror(int(number[1]))) from error
            raise


TABLE_WRITERS = {".csv": _write_csv, ".parquet": _write_parquet}
"""By the ending of the file's name."""
