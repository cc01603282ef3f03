"""The verdicts on a table as CSV, in which no text can be taken for a formula."""

import polars as pl

from flowmoth.io.labels import map_distinct
from flowmoth.report.tabular import csv_text

_REASON_MARK = " | "


def verdicts_csv(verdicts: pl.DataFrame, *, header: bool) -> bytes:
    """A line for each row. An alert's cited features and its reasons each share one cell."""

    def joined(field: str) -> pl.Series:
        parts = verdicts["reasons"].list.eval(pl.element().struct.field(field).drop_nulls())
        return parts.list.join(_REASON_MARK).replace("", None)

    table = verdicts.drop("reasons").with_columns(
        features=joined("feature"), reasons=joined("text")
    )
    safe = (map_distinct(table[name], csv_text) for name in ("family", "features", "reasons"))
    return table.with_columns(safe).write_csv(include_header=header).encode()
