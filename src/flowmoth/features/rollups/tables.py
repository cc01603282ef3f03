"""The rollups that are kept, with each column documented where it is declared."""

import polars as pl

from flowmoth.core.schema import CONNECTION_SCHEMA
from flowmoth.features.rollups.rollup import Rollup

_SERVICE = {
    "port": pl.Int32,  # the responder's port, or the ICMP type
    "proto": pl.String,
}
_FLOW_KEY = _SERVICE | {
    "claimed": pl.String,  # the TLS server name or HTTP host
    "proxied": pl.Boolean,  # whether `target` is a proxy that was asked for `claimed`
    "empty": pl.Boolean,  # failed or opened for nothing: so probes are counted apart from use
    "bulk": pl.Boolean,  # sent much and received little: so uploads are counted apart too
}
_CONNECTION_SAMPLE = {
    name: CONNECTION_SCHEMA[name]
    for name in (
        *("id.resp_p", "service", "duration", "orig_bytes", "resp_bytes", "conn_state"),
        *("orig_pkts", "resp_pkts"),
    )
}
_TOTALS = {
    "failed": pl.Int64,  # connections that were unanswered or refused
    "refused": pl.Int64,
    "sent": pl.Int64,  # payload bytes from the source
    "received": pl.Int64,
    "packets": pl.Int64,  # from the source
    "attacks": pl.Int64,  # connections that the input labels as attacks
    "normals": pl.Int64,
}
_LONGEST = {"longest": pl.Float64}  # seconds

FLOWS = Rollup("flows", _FLOW_KEY, _CONNECTION_SAMPLE, _TOTALS, _LONGEST, has_calls=True)
"""Connections that have ended."""

OPEN_FLOWS = Rollup(
    "open_flows",
    _FLOW_KEY | {"opened": pl.Int64},  # tells one connection from another
    sample={name: _CONNECTION_SAMPLE[name] for name in ("id.resp_p", "service")},
    maxima=_TOTALS | _LONGEST,
)
"""Connections that had not ended, as last reported. `connections` counts reports."""

LOOKUPS = Rollup(
    "lookups",
    _SERVICE
    | {
        "name": pl.String,  # the query
        "addresses": pl.String,  # the answers to a query for addresses, joined by commas
        "nxdomain": pl.Boolean,
    },
    sums={"data_queries": pl.Int64},  # for TXT, NULL and other records that can carry a payload
    has_calls=True,
)
"""DNS queries. `target` is the server that was asked, and `connections` counts queries."""

LOGINS = Rollup(
    "logins",
    _SERVICE,
    sums={"attempts": pl.Int64, "failures": pl.Int64, "successes": pl.Int64},
    maxima={"last_success": pl.Float64},
)
"""SSH sessions, by what the sensor made of their authentication."""

SIGNATURES = Rollup(
    "signatures",
    _SERVICE
    | {
        "signature": pl.String,
        "signature_id": pl.Int64,
        "category": pl.String,
        "priority": pl.Int32,  # 1 is the most severe
    },
)
"""A sensor's own alerts. `connections` counts alerts."""

ALERTS = Rollup(
    "alerts",
    _FLOW_KEY | {"detection": pl.String, "family": pl.String},
    _CONNECTION_SAMPLE,
    _TOTALS,
    # `telling` is the confidence with four decimals and then the features as JSON, so that the
    # greatest text is that of the most confident alert.
    _LONGEST | {"confidence": pl.Float64, "telling": pl.String},
)
"""Connections that a model, or a detection on window features, flagged one by one."""

ROLLUPS = {table.name: table for table in (FLOWS, OPEN_FLOWS, LOOKUPS, LOGINS, SIGNATURES, ALERTS)}

Rollups = dict[str, pl.DataFrame]
"""Rows by the name of their rollup."""
