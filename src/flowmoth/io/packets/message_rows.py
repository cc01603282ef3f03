"""The first steps from messages to the rows of any log."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from flowmoth.io.packets.records import id_columns


def record_starts(held: np.ndarray) -> pl.DataFrame:
    """The time and the connection of each MESSAGE."""
    packets = held["packet"]
    ids = id_columns(packets["uid"], packets, packets["reply"])
    return pl.DataFrame({"ts": packets["time"].copy(), **ids})


def text_fields(text: np.ndarray, names: Sequence[str]) -> pl.DataFrame:
    """Lines with these fields between tabs. An empty field is null."""
    schema = dict.fromkeys(names, pl.String)
    return pl.read_csv(
        text.tobytes(), has_header=False, separator="\t", quote_char=None, schema=schema
    )
