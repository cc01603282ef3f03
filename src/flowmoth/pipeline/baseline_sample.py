"""Traffic that is believed clean, held in bounded memory for a baseline to learn from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from flowmoth.core.events import Events
from flowmoth.core.memory import detached
from flowmoth.core.schema import Batch
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.features.rollups.records import RECORD_KEY
from flowmoth.features.rollups.store import RollupStore
from flowmoth.incidents.coverage import DAY, Coverage
from flowmoth.pipeline.labels import skip_labelled_attacks
from flowmoth.pipeline.setup import Setup
from flowmoth.pipeline.watch import Watch

MAX_HELD_VALUES = 24_000_000
"""Rows times features. Of longer traffic, evenly spaced stretches are held."""
_STRETCH_ROWS = 50_000
_CONTEXT = ("ts", "id.orig_h", "id.resp_h")


@dataclass(frozen=True)
class HeldTraffic:
    features: pl.DataFrame
    connections: pl.DataFrame
    """Their `ts`, `duration` and addresses, in order of their end."""
    days: float
    """The time that they cover."""
    rows_read: int


def hold_traffic(
    batches: Iterable[Batch],
    names: Sequence[str],
    tally: Tally,
    *,
    without_named: bool,
    n_jobs: int | None = None,
) -> HeldTraffic:
    """These features of the rows not labelled as attacks.

    `without_named` also leaves out what the built-in rules name.
    """
    store, coverage = RollupStore(), Coverage()
    watch = Watch(Setup(), Tally(), store)
    most_rows = max(MAX_HELD_VALUES // (len(names) + len(_CONTEXT)), 2 * _STRETCH_ROWS)
    held: list[pl.DataFrame] = []
    rows_read, stride = 0, 1
    for batch in batches:
        if batch.context is None or not len(batch):
            continue
        if without_named:
            watch.take(Events(conn=batch.context))
        rows = batch.context.select(
            labelled_attack=skip_labelled_attacks(batch, tally),
            connection=pl.struct(*_CONTEXT, "duration"),
            features=batch.features.select(names).to_struct(),
            key=pl.struct(value.alias(name) for name, value in RECORD_KEY.items()),
            row=np.arange(rows_read, rows_read + len(batch)),
            seconds=coverage.see(batch.context),
        )
        rows_read += len(batch)
        held.append(detached(rows.filter(_kept(stride))))
        while rows_read > most_rows * stride:
            stride *= 2
            held = [part.filter(_kept(stride)) for part in held]
    if not rows_read:
        raise InputError("the input has no connections to learn from")
    rows = pl.concat(held)
    with store:
        named = watch.judge().grouped.filter(log="conn")
    tally.add(
        "skipped", "connections that the built-in rules name", int(named["connections"].sum())
    )
    is_named = pl.col("key").is_in(named.select(pl.struct(*RECORD_KEY)).to_series().implode())
    clean = rows.filter(~pl.col("labelled_attack"), ~is_named)
    if clean.is_empty():
        raise InputError("the labels or the built-in rules call all of this traffic an attack")
    return HeldTraffic(
        clean["features"].struct.unnest(),
        clean["connection"].struct.unnest(),
        float(rows["seconds"].sum()) / DAY,
        rows_read,
    )


def _kept(stride: int) -> pl.Expr:
    return pl.col("row") // _STRETCH_ROWS % stride == 0
