"""Writing connections with their window features, or the records of another log, as a table."""

import os
import re
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import polars as pl

from flowmoth.core.atomic import atomic_write, check_output
from flowmoth.core.schema import CONNECTION_SCHEMA, Batch, ReadOptions
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError, OutputError
from flowmoth.io.text import with_formula_guards
from flowmoth.pipeline.inputs import Data, Inputs, input_paths, open_inputs

LOGS = ("conn", "dns", "ssl", "http", "ssh")

_LAST = ("uid", "label", "family")
_FIRST = [name for name in CONNECTION_SCHEMA if name not in _LAST]


def extract(
    inputs: Data, output: str | os.PathLike[str], *, log: str = "conn", tally: Tally | None = None
) -> int:
    """Write one log of traffic as CSV or Parquet, by the ending of `output`. Returns its rows.

    The columns of `conn` are the connection record, its window features, and then `uid`, `label`
    and `family`. Those of `dns`, `ssl`, `http` and `ssh` have Zeek's names. A previous file is
    replaced only by a whole one.
    """
    write = _WRITERS.get(Path(output).suffix.lower())
    if write is None:
        raise OutputError(f"cannot write {output}: its name must end in .csv or .parquet")
    if log not in LOGS:
        raise InputError(f"cannot extract the log {log!r}: choose among {', '.join(LOGS)}")
    check_output(output, input_paths(inputs))
    source = open_inputs(inputs, ReadOptions(logs=(log,)), tally)
    if source.kind != "traffic":
        raise InputError("the input is a table, and extract needs captures or connection logs")
    rows = 0

    def tables() -> Iterator[pl.DataFrame]:
        nonlocal rows
        for table in _tables(source, log):
            rows += table.height
            yield table

    frames = tables()
    # All input is read before the first frame comes, so its errors precede the output.
    first = next(frames, None)
    if first is None:
        raise InputError(f"the input holds no records of the log {log!r}")
    with atomic_write(output) as file:
        write(chain([first], frames), file)
    return rows


def _tables(source: Inputs, log: str) -> Iterator[pl.DataFrame]:
    if log == "conn":
        return map(_with_features, source.batches())
    return (frame for events in source.events() for name, frame in events.logs() if name == log)


def _with_features(batch: Batch) -> pl.DataFrame:
    assert batch.context is not None
    # A feature that has the name of a field is that field.
    features = batch.features.drop(_FIRST, strict=False)
    return batch.context.select(_FIRST).hstack(features).hstack(batch.context.select(_LAST))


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


_WRITERS = {".csv": _write_csv, ".parquet": _write_parquet}
