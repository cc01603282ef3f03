"""Reports on connections that had not ended. Each counts from the connection's start."""

from dataclasses import replace

import polars as pl

from flowmoth.logkinds import conn
from flowmoth.logkinds.declaration import Zeek

_OPENED = (pl.col("ts") * 1000).cast(pl.Int64) * 65536 + pl.col("id.orig_p").fill_null(0)
_TOTALS = {name: total.cast(pl.Int64).fill_null(0) for name, total in conn.FLOWS.sums.items()}

KIND = replace(
    conn.KIND,
    records="reports on open connections",
    alike=(*conn.KIND.alike, "duration"),
    # Packages write these while a connection is open. conn.log has it again when it ends.
    zeek=Zeek(("open_conn", "conn_long")),
    eve=None,
    # Each connection as it was last reported. `connections` counts reports.
    rollup=replace(
        conn.FLOWS,
        name="open_flows",
        key={**conn.FLOWS.key, "opened": _OPENED},  # tells one connection from another
        sample=("id.resp_p", "service"),
        sums={},
        maxima={**_TOTALS, **conn.FLOWS.maxima},
        calls=None,
    ),
)
