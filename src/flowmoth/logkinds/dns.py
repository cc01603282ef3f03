"""DNS queries, each with its answer."""

import polars as pl

from flowmoth.logkinds.conn import ENDS, OF_A_CONNECTION, ORIGINATOR, RESPONDER, SERVICE
from flowmoth.logkinds.declaration import Field, Hourly, LogKind, Zeek

QUERY_TYPES = {
    1: "A", 2: "NS", 3: "MD", 4: "MF", 5: "CNAME", 6: "SOA", 7: "MB", 8: "MG", 9: "MR", 10: "NULL",
    11: "WKS", 12: "PTR", 13: "HINFO", 14: "MINFO", 15: "MX", 16: "TXT", 17: "RP", 18: "AFSDB",
    24: "SIG", 25: "KEY", 28: "AAAA", 29: "LOC", 30: "NXT", 33: "SRV", 35: "NAPTR", 37: "CERT",
    38: "A6", 39: "DNAME", 43: "DS", 44: "SSHFP", 46: "RRSIG", 47: "NSEC", 48: "DNSKEY",
    50: "NSEC3", 51: "NSEC3PARAM", 52: "TLSA", 59: "CDS", 60: "CDNSKEY", 61: "OPENPGPKEY",
    64: "SVCB", 65: "HTTPS", 99: "SPF", 249: "TKEY", 250: "TSIG", 251: "IXFR", 252: "AXFR",
    255: "*", 256: "URI", 257: "CAA",
}  # fmt: skip
RESPONSE_CODES = (
    "NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED", "YXDOMAIN", "YXRRSET",
    "NXRRSet", "NOTAUTH", "NOTZONE", *(f"unassigned-{code}" for code in range(11, 16)),
)  # fmt: skip

_CODE, _ANSWERS = pl.col("rcode_name"), pl.col("answers")
_QUERY, _TYPE, _UNKNOWN = pl.col("query"), pl.col("qtype_name"), pl.lit(None, pl.Float64)

ADDRESSES = pl.when(_TYPE.is_in(["A", "AAAA", "*", "ANY"]).fill_null(True)).then("answers")
"""The answers of a record that asked for addresses. A PTR answer names nothing."""

KIND = LogKind(
    "DNS records",
    OF_A_CONNECTION
    | {
        "query": Field("domain", "dns/rrname"),
        "qtype_name": Field("word", "dns/rrtype", numbered=("qtype", QUERY_TYPES)),
        # Null without a response.
        "rcode_name": Field(
            "word", "dns/rcode", numbered=("rcode", dict(enumerate(RESPONSE_CODES)))
        ),
        "answers": Field("list"),
    },
    alike=(*ENDS, "query", "qtype_name"),
    had_effect=_CODE.is_not_null(),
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
            "nxdomain": _CODE.eq_missing("NXDOMAIN"),
        },
        sums={
            # Queries for records that can carry a payload.
            "data_queries": _TYPE.is_in(["TXT", "NULL", "KEY", "MX", "CNAME"]),
            # Those that were not answered, or failed, show neither that a name exists nor that not.
            "inconclusive": ~_CODE.is_in(["NOERROR", "NXDOMAIN"]).fill_null(False)
            & _ANSWERS.is_null(),
        },
        maxima={
            "longest_text": pl.when(_TYPE.is_in(["TXT", "NULL"]))
            .then(_ANSWERS.str.len_chars().cast(pl.Int64))
            .fill_null(0)
        },
        calls=(_QUERY.str.len_bytes(), _UNKNOWN, _UNKNOWN),
        where=_QUERY != "",
    ),
)
