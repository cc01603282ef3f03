"""Connections in, features out: one implementation for files and for live input."""

import secrets
from collections.abc import Mapping

import numpy as np
import polars as pl

from flowmoth.core.events import END_TIME
from flowmoth.core.schema import CONNECTION_SCHEMA, Batch, FeatureSpec
from flowmoth.core.tally import Tally
from flowmoth.errors import ModelError
from flowmoth.features import connection as rows
from flowmoth.features.windows.catalog import (
    FEATURES,
    GROUPINGS,
    OWN_FEATURES,
    RHYTHM_FEATURES,
    WINDOW_FEATURES,
)
from flowmoth.features.windows.history import History
from flowmoth.features.windows.kernels import FIXED_POINT

LOOK_BACK_SECONDS = 3600.0
"""A connection's features depend only on connections that ended less than this long before it."""
MAX_WINDOW_ROWS = 490_000
"""The most connections that the windows hold. On a busier link the hour is shorter.

With one batch they fill 2**19 places, which take about 350 MB if every address is new.
"""

_WINDOWS = {
    "seconds": (2.0, MAX_WINDOW_ROWS),
    "recent": (LOOK_BACK_SECONDS, 255),
    "minute": (60.0, MAX_WINDOW_ROWS),
}
_MAX_AMOUNT = 1 << 42  # so that a full window of them fits 64 bits

TRAFFIC_SPEC = FeatureSpec(
    FEATURES,
    kind="traffic",
    windows={
        "short_seconds": _WINDOWS["seconds"][0],
        "recent_rows": _WINDOWS["recent"][1],
        "middle_seconds": _WINDOWS["minute"][0],
        "long_seconds": LOOK_BACK_SECONDS,
    },
)

FEATURE_SCHEMA = {f.name: pl.String if f.kind == "category" else pl.Float64 for f in FEATURES}
_OWN = [pl.col(f.name).cast(FEATURE_SCHEMA[f.name]) for f in OWN_FEATURES]
_FAILED = pl.col("failed").cast(pl.Boolean)
_FLAGS = {
    "failed": _FAILED,
    "empty": pl.col("empty"),
    "probe": rows.PROBE,
    "stray": rows.STRAY,
    "lost_peer": rows.LOST_PEER,
    "serror": pl.when(pl.col("conn_state").is_not_null()).then(rows.SYN_ERROR),
    "rerror": pl.when(pl.col("conn_state").is_not_null()).then(rows.REJ_ERROR),
}


def _measured(name: str) -> pl.Expr:
    """Zeek leaves the sizes and the duration of a lone packet unset."""
    lone = _FAILED | (pl.col("orig_pkts") + pl.col("resp_pkts") <= 1)
    return pl.coalesce(name, pl.when(lone).then(0)).clip(0, _MAX_AMOUNT)


_SENT, _RECEIVED, _DURATION = map(_measured, ("orig_bytes", "resp_bytes", "duration"))
_LAST_MINUTES_PACKETS = pl.col("orig_pkts") / (pl.col("duration").fill_null(0) / 60).clip(1)
_LOG_WEIGHT = pl.when(_FAILED).then(0).otherwise(FIXED_POINT)
_AMOUNTS = {
    "sent": _SENT,
    "failed_packets": _LAST_MINUTES_PACKETS.clip(0, _MAX_AMOUNT) * _FAILED,
    "log_sent": _SENT.log1p() * _LOG_WEIGHT,
    "log_received": _RECEIVED.log1p() * _LOG_WEIGHT,
    "log_duration": _DURATION.log1p() * _LOG_WEIGHT,
}


class WindowFeatures:
    """Counts, for each connection, what its source and its target did shortly before.

    Connections must come in order of their end. One that is late counts as ending now.
    """

    spec = TRAFFIC_SPEC

    def __init__(
        self,
        tally: Tally,
        settings: Mapping[str, float] | None = None,
        max_rows: int = MAX_WINDOW_ROWS,
    ):
        """`settings` are a model's `spec.windows`, to check that its features mean the same."""
        if settings and dict(settings) != self.spec.windows:
            raise ModelError("the model was trained with other window lengths: train it again")
        self._tally = tally
        windows = {**_WINDOWS, "hour": (LOOK_BACK_SECONDS, max_rows)}
        self._history = History(max_rows, windows, longest="hour")
        self._clock = -np.inf
        # Groups are told apart by a 64-bit hash. A secret seed keeps senders from forging one.
        self._inputs = _inputs(seed=secrets.randbits(63))

    def push(self, connections: pl.DataFrame) -> Batch:
        """The features of these connections (`CONNECTION_SCHEMA`), in the order given."""
        steps = [self._step(step) for step in connections.iter_slices(self._history.max_step)]
        labelled = connections["label"].null_count() < connections.height
        return Batch(
            self.spec,
            pl.concat(steps) if steps else pl.DataFrame(schema=FEATURE_SCHEMA),
            labels=connections["label"] if labelled else None,
            families=connections["family"] if labelled else None,
            context=connections,
            clock=float(self._clock) if np.isfinite(self._clock) else None,
        )

    def advance(self, now: float) -> Batch:
        """Move the clock on a quiet link. The empty batch tells later stages the time."""
        self._clock = max(self._clock, now)
        return self.flush()

    def flush(self) -> Batch:
        """An empty batch: `push` holds nothing back."""
        return self.push(pl.DataFrame(schema=CONNECTION_SCHEMA))

    def _step(self, connections: pl.DataFrame) -> pl.DataFrame:
        given = (
            connections.lazy()
            .with_columns(port_role=rows.PORT_ROLE, failed=rows.FAILED)
            .with_columns(
                empty=rows.EMPTY, packet_rate=rows.PACKET_RATE, same_network=rows.SAME_NETWORK
            )
            .select(*_OWN, *self._inputs)
            .collect(engine="in-memory")
        )
        times = np.fmax.accumulate(np.fmax(given["end"].to_numpy(), self._clock))
        self._clock = times[-1]
        values = {name: given[f"sum {name}"].fill_null(0).to_numpy() for name in _FLAGS | _AMOUNTS}
        values["rows"] = np.ones(len(times), np.int8)
        keys = {name: given[f"key {name}"].to_numpy() for name in GROUPINGS}
        evicted = self._history.step(times, keys, values)
        self._tally.add("evicted", "connections that left the hour's window early", evicted)

        columns = [given[feature.name] for feature in OWN_FEATURES]
        for entry in WINDOW_FEATURES:
            column = pl.Series(entry.feature.name, entry.count(self._history))
            if entry.needs and given[f"sum {entry.needs}"].has_nulls():
                column = column.set(given[f"sum {entry.needs}"].is_null(), None)
            columns.append(column)
        return pl.DataFrame([*columns, *self._rhythm(given)])

    def _rhythm(self, given: pl.DataFrame) -> list[pl.Series]:
        beats = {name: given[name].to_numpy() for name in ("ts", "size", "port")}
        sums = self._history.rhythm("triple", ("source_port", "target_port"), beats)
        pauses, repeats = sums["pauses"], self._history.total("rows", "triple", "hour") - 1
        columns = (
            pauses + 1,
            np.exp(_mean(sums["log_pause"], pauses)) * (pauses > 0),
            _mean(sums["evenness"], pauses - 1),
            np.where(np.isnan(beats["size"]), np.nan, _mean(sums["same_size"], repeats)),
            _mean(sums["same_port"], repeats),
            np.abs(beats["ts"] - sums["oldest_ts"]),
            sums["source_port"],
            sums["target_port"],
        )
        return [
            pl.Series(feature.name, column, nan_to_null=True)
            for feature, column in zip(RHYTHM_FEATURES, columns, strict=True)
        ]


def _mean(total: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Zero where there is nothing to average, which leaves null to mean a field that is lacking."""
    return total / np.maximum(count, 1)


def _inputs(seed: int) -> list[pl.Expr]:
    """The times, group keys and summed values of each connection."""
    transport = pl.col("proto").hash(seed)
    fields = {
        "source": pl.col("id.orig_h").hash(seed + 1),
        "target": pl.col("id.resp_h").hash(seed + 2),
        "port": transport ^ rows.SERVICE_PORT.hash(seed + 3),
        "from_port": pl.col("id.orig_p").hash(seed + 4),
        "subnet": rows.subnet(pl.col("id.resp_h")).hash(seed + 5),
    }
    keys = []
    for name, (first, *others) in GROUPINGS.items():
        key = fields[first]
        for other in others:
            key = key.hash(seed) ^ fields[other]
        keys.append(key.alias(f"key {name}"))
    return [
        pl.col("ts"),
        END_TIME.alias("end"),
        (_SENT + _RECEIVED.fill_null(0)).cast(pl.Float32).alias("size"),
        pl.col("id.orig_p").fill_null(-1).alias("port"),
        *keys,
        *(flag.cast(pl.Int8).alias(f"sum {name}") for name, flag in _FLAGS.items()),
        *(amount.cast(pl.Int64).alias(f"sum {name}") for name, amount in _AMOUNTS.items()),
    ]
