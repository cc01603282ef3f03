"""Writing a stream of frames as one CSV or Parquet file."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import polars as pl

from flowmoth.errors import OutputError
from flowmoth.io.text import with_formula_guards


def _write_csv(frames: Iterator[pl.DataFrame], file: BinaryIO) -> None:
    as_text = with_formula_guards(pl.col(pl.String))
    for place, frame in enumerate(frames):
        frame = frame.with_columns(as_text)
        frame.columns = pl.DataFrame({"names": frame.columns}).select(as_text).to_series().to_list()
        file.write(frame.write_csv(include_header=not place).encode())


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


def table_writer(
    path: str | os.PathLike[str],
) -> Callable[[Iterator[pl.DataFrame], BinaryIO], None]:
    if (ending := Path(path).suffix.lower()) not in TABLE_WRITERS:
        raise OutputError(f"cannot write {path}: its name must end in .csv or .parquet")
    return TABLE_WRITERS[ending]
