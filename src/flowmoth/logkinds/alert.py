"""A sensor's own alerts. Addresses and ports are those of the connection, not of the packet."""

import polars as pl

from flowmoth.logkinds.conn import ENDS, OF_A_CONNECTION, ORIGINATOR, RESPONDER, SERVICE
from flowmoth.logkinds.declaration import Field, Hourly, LogKind

KIND = LogKind(
    "sensor alerts",
    OF_A_CONNECTION
    | {
        "signature": Field("word", "alert/signature"),
        "signature_id": Field("count", "alert/signature_id"),
        "category": Field("word", "alert/category"),
        "severity": Field("small count", "alert/severity"),  # 1 is the most severe
    },
    alike=(*ENDS, "signature_id"),
    eve="alert",
    # `connections` counts alerts.
    rollup=Hourly(
        "signatures",
        ORIGINATOR,
        RESPONDER,
        key=SERVICE
        | {name: pl.col(name) for name in ("signature", "signature_id", "category")}
        | {"priority": pl.col("severity")},
    ),
)
