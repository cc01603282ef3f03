"""Tables whose columns carry types: Parquet files and data frames."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.io.formats import parquet_schema
from flowmoth.io.sources import Source
from flowmoth.io.tables.table import BLOCK_CELLS, Block, Table, column_names


def open_parquet(source: Source) -> Table:
    schema = parquet_schema(source)

    def frames() -> Iterator[pl.DataFrame]:
        scan = pl.scan_parquet(str(source.on_disk().path), glob=False, hive_partitioning=False)
        size = BLOCK_CELLS // len(schema)
        try:
            for offset in range(0, scan.select(pl.len()).collect().item(), 4 * size):
                yield from scan.slice(offset, 4 * size).collect().iter_slices(size)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
            raise InputError(f"{source.name} is a damaged Parquet file") from error

    return _table(source.name, schema, frames)


def frame_names(frame: Any) -> list[str]:
    """The columns of a Polars or pandas data frame."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.collect_schema().names()
    return list(map(str, _with_times(frame).columns))


def _with_times(frame: Any) -> Any:
    """Tools that load Zeek's logs into pandas make their times the index."""
    return frame.reset_index("ts") if "ts" in frame.index.names and "ts" not in frame else frame


def open_frame(frame: Any) -> Table:
    """A Polars or pandas data frame as a table."""
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    name = "the data frame"
    if not isinstance(frame, pl.DataFrame):
        frame = _with_times(frame)
        names = column_names(map(str, frame.columns), name)
        frame = pl.DataFrame({new: _from_pandas(frame.iloc[:, i]) for i, new in enumerate(names)})
    return _table(name, frame.schema, lambda: frame.iter_slices(BLOCK_CELLS // frame.width))


def _from_pandas(column: Any) -> pl.Series:
    # pl.from_pandas needs pyarrow for text, and refuses columns of mixed objects.
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    if column.dtype.kind in "biuf":
        if column.dtype.kind != "f" and not column.hasnans:
            return pl.Series(column.to_numpy(dtype=np.int64))
        single = column.dtype == np.float32
        return pl.Series(column.to_numpy(np.float32 if single else np.float64, na_value=np.nan))
    texts = [
        None if gap else _text(value) for value, gap in zip(column, column.isna(), strict=True)
    ]
    return pl.Series(texts, dtype=pl.Categorical if column.dtype.name == "category" else pl.String)


def _text(cell: object) -> str:
    """scikit-learn's KDD Cup 99 and SciPy's ARFF reader give their text as bytes."""
    return cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)


def _table(
    name: str, schema: dict[str, pl.DataType], frames: Callable[[], Iterable[pl.DataFrame]]
) -> Table:
    if not schema:
        raise InputError(f"{name} has no columns")

    def blocks(tally: Tally) -> Iterator[Block]:
        row = 1
        for frame in frames():
            cells = pl.DataFrame({str(i): _plain(column) for i, column in enumerate(frame)})
            yield Block(cells, np.arange(row, row + frame.height))
            row += frame.height

    declared = (i for i, dtype in enumerate(schema.values()) if dtype in (pl.Categorical, pl.Enum))
    columns = column_names(schema, name)
    table = Table(name, columns, blocks, categories=frozenset(declared), line_word="row")
    return replace(table, first_rows=table.sample_rows()) if table.is_numbered else table


def _plain(column: pl.Series) -> pl.Series:
    """The column as numbers or text. Lists and structs have no such form, and are empty."""
    dtype = column.dtype
    if dtype == pl.Boolean:
        return column.cast(pl.Int8)
    if dtype == pl.Duration:
        return column.dt.total_microseconds() / 1e6
    if dtype == pl.Binary:
        return pl.Series(
            [None if cell is None else _text(cell) for cell in column], dtype=pl.String
        )
    if dtype.is_nested() or dtype == pl.Object:
        return pl.Series(dtype=pl.String).clear(len(column))
    if dtype == pl.Float32:
        return column.cast(pl.String).cast(pl.Float64)  # 0.1, as a CSV file of it would say
    return column if dtype.is_numeric() else column.cast(pl.String)
