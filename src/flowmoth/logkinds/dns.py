"""DNS queries, each with its answer."""

import polars as pl

from flowmoth.logkinds.conn import ENDS, OF_A_CONNECTION, ORIGINATOR, RESPONDER, SERVICE
from flowmoth.logkinds.declaration import Field, Hourly, LogKind, Zeek

_QUERY, _TYPE, _UNKNOWN = pl.col("query"), pl.col("qtype_name"), pl.lit(None, pl.Float64)

ADDRESSES = pl.when(_TYPE.is_in(["A", "AAAA", "*", "ANY"]).fill_null(True)).then("answers")
"""The answers of a record that asked for addresses. A PTR answer names nothing."""

KIND = LogKind(
    "DNS records",
    OF_A_CONNECTION
    | {
        "query": Field("domain", "dns/rrname"),
        "qtype_name": Field("word", "dns/rrtype"),  # A, AAAA, TXT and so on
        "rcode_name": Field("word", "dns/rcode"),  # such as NXDOMAIN; null without a response
        "answers": Field("list"),
    },
    alike=(*ENDS, "query", "qtype_name"),
    had_effect=pl.col("rcode_name").is_not_null(),
    zeek=Zeek(("dns",), known_by=("query", "qtype_name", "rcode_name", "trans_id")),
    eve="dns",
    # `target` is the server that was asked, and `connections` counts queries.
    rollup=Hourly(
        "lookups",
        ORIGINATOR,
        RESPONDER,
        key=SERVICE
        | {
            "name": _QUERY,
            "addresses": ADDRESSES,
            "nxdomain": pl.col("rcode_name").eq_missing("NXDOMAIN"),
        },
        # Queries for records that can carry a payload.
        sums={"data_queries": _TYPE.is_in(["TXT", "NULL", "KEY", "MX", "CNAME"])},
        calls=(_QUERY.str.len_bytes(), _UNKNOWN, _UNKNOWN),
        where=_QUERY != "",
    ),
)
