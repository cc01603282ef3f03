"""What an originator sent after a pause, inside a connection. Only the flow meter writes these."""

import polars as pl

from flowmoth.logkinds.conn import ENDS, OF_A_CONNECTION, ORIGINATOR, RESPONDER, SERVICE
from flowmoth.logkinds.declaration import Field, Hourly, LogKind

KIND = LogKind(
    "messages inside connections",
    OF_A_CONNECTION
    | {
        "orig_bytes": Field("count"),  # payload from the originator, until its next message
        "resp_bytes": Field("count"),  # payload from the responder in the same time
        "ping_carries_data": Field("truth"),  # not the usual filler; null for all but ICMP
    },
    alike=(*ENDS, "proto"),
    # The next message may be a second away, so one match does not show that two files overlap.
    had_effect=pl.lit(False),
    rollup=Hourly(
        "messages",
        ORIGINATOR,
        RESPONDER,
        key=SERVICE,
        sums={"data_pings": pl.col("ping_carries_data")},
        calls=(pl.col("orig_bytes"), pl.col("resp_bytes"), pl.lit(None, pl.Float64)),
        only_details=True,
    ),
)
