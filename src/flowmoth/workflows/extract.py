"""Writing connections and their window features as a table."""

import os
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import polars as pl
from polars.io.plugins import register_io_source

from flowmoth.core.atomic import atomic_write, check_output
from flowmoth.core.schema import CONNECTION_SCHEMA, Batch
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError, OutputError
from flowmoth.pipeline.inputs import Data, input_paths, open_inputs

_LAST = ("uid", "label", "family")
_FIRST = [name for name in CONNECTION_SCHEMA if name not in _LAST]
_FORMULA = r"^([=+\-@\t\r'])"


def extract(inputs: Data, output: str | os.PathLike[str], *, tally: Tally | None = None) -> int:
    """Write traffic as CSV or Parquet, by the ending of `output`. Returns the number of rows.

    The columns are the connection record, its window features, and then `uid`, `label` and
    `family`. A previous file is replaced only by a whole one.
    """
    write = _WRITERS.get(Path(output).suffix.lower())
    if write is None:
        raise OutputError(f"cannot write {output}: its name must end in .csv or .parquet")
    check_output(output, input_paths(inputs))
    source = open_inputs(inputs, tally=tally)
    if source.kind != "traffic":
        raise InputError("the input is a table, and extract needs captures or connection logs")
    rows = 0

    def tables() -> Iterator[pl.DataFrame]:
        nonlocal rows
        for batch in source.batches():
            rows += len(batch)
            yield _table(batch)

    frames = tables()
    # All input is read before the first batch comes, so its errors precede the output.
    first = next(frames)
    with atomic_write(output) as file:
        write(chain([first], frames), first.schema, file)
    return rows


def _table(batch: Batch) -> pl.DataFrame:
    assert batch.context is not None
    # A feature that has the name of a field is that field.
    features = batch.features.drop(_FIRST, strict=False)
    return batch.context.select(_FIRST).hstack(features).hstack(batch.context.select(_LAST))


def _write_csv(frames: Iterator[pl.DataFrame], schema: pl.Schema, file: BinaryIO) -> None:
    # A spreadsheet would run a service name or label that starts like a formula.
    as_text = pl.col(pl.String).str.replace(_FORMULA, "'${1}")
    for place, frame in enumerate(frames):
        file.write(frame.with_columns(as_text).write_csv(include_header=not place).encode())


def _write_parquet(frames: Iterator[pl.DataFrame], schema: pl.Schema, file: BinaryIO) -> None:
    try:
        register_io_source(lambda *pushed_down: frames, schema=schema).sink_parquet(file)
    except pl.exceptions.ComputeError as error:
        if number := re.search(r"\(os error (\d+)\)", str(error)):
            raise OSError(int(number[1]), os.strerror(int(number[1]))) from error
        raise


_WRITERS = {".csv": _write_csv, ".parquet": _write_parquet}
