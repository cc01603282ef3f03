"""What a host and a peer said to each other: HTTP requests, TLS handshakes and messages.

Each function gives facts for each `pair`, or no rows if the input has no such records.
"""

import polars as pl

from flowmoth.core.addresses import is_address
from flowmoth.core.groups import hash_of, looked_up
from flowmoth.features.names.claims import host_name
from flowmoth.features.subjects.part import Part
from flowmoth.features.subjects.rhythm import rhythm_measures, unpack_calls

_SERVICE = ("source", "target", "port")
_SUBJECT, _ISSUER, _VALIDATION = pl.col("subject"), pl.col("issuer"), pl.col("validation_status")
# What OpenSSL and its tutorials propose, and subjects that name no domain.
_PLACEHOLDER = _SUBJECT.str.contains(
    r"(?i)localhost|internet widgits|some-?state|default c|example\.|=(xx|test|none|\*|\d)?(,|$)"
) | ~_SUBJECT.str.contains(r"CN=[^,]*\.")


def request_facts(part: Part, flows: pl.DataFrame) -> pl.DataFrame:
    rows = _with_pairs(part.rollup("requests"), "host", flows)
    unreferred = pl.col("connections") - pl.col("referred")
    return rows.group_by("pair").agg(
        pl.sum("referred", "scripts", "programs"),
        pl.max("path"),
        requests=pl.sum("connections"),
        posts=unreferred.filter(pl.col("method") == "POST").sum(),
        to_address=is_address(pl.col("name").fill_null("0")).all(),
        odd_agent=pl.sum("odd_agents") > 0,
        plain_on_443=((pl.col("port") == 443) & (pl.col("method") != "CONNECT")).any(),
        first_program=pl.col("start").filter(pl.col("programs") > 0).min(),
    )


def handshake_facts(part: Part, flows: pl.DataFrame) -> pl.DataFrame:
    rows = _with_pairs(part.rollup("handshakes"), "server_name", flows)
    listed = looked_up(rows, part.census.certificates, "certificate")
    rows = rows.with_columns(rows[name].fill_null(listed[name]) for name in ("subject", "issuer"))
    self_signed = (_SUBJECT == _ISSUER) | _VALIDATION.str.contains("^self.signed certificate$")
    may_be_valid = ~self_signed.fill_null(False) & (_VALIDATION.fill_null("ok") == "ok")
    return rows.group_by("pair").agg(
        # A record of which the sensor missed the hello has neither a name nor a version.
        no_server_name=pl.col("name").is_null().all() & pl.col("has_hello").any(),
        self_signed=self_signed.any(),
        placeholder=_PLACEHOLDER.any(),
        no_alpn=(pl.col("ja4").str.slice(8, 2) == "00").mean(),
        vetted=(_SUBJECT.str.contains(r"(^|,) ?O=") & ~_PLACEHOLDER & may_be_valid).any(),
    )


def message_facts(part: Part, flows: pl.DataFrame) -> pl.DataFrame:
    rows = part.rollup("messages").with_columns(nothing=pl.lit(None, pl.String))
    rows = _with_pairs(rows, "nothing", flows)
    pings = rows.group_by("pair").agg(pl.sum("data_pings"))
    # Calls and games send all the time, so only TCP's messages can show a heartbeat.
    rows = rows.filter(pl.col("proto") == "tcp", pl.col("connections").sum().over("pair") >= 4)
    if rows.is_empty():
        return pings.with_columns(pulse_certainty=0.0, pulse_steadiness=0.0)
    rhythms = rhythm_measures(unpack_calls(rows.with_columns(subject="pair")))
    pulses = rhythms.select(
        pair="subject", pulse_certainty="certainty", pulse_steadiness="steadiness"
    )
    return pings.join(pulses, "pair", "left")


def _with_pairs(rows: pl.DataFrame, written_name: str, flows: pl.DataFrame) -> pl.DataFrame:
    """With the `name` that each row asked for, and the `pair` of the flows that carried it."""
    if rows.is_empty():
        return rows.with_columns(name=pl.lit(None, pl.String), pair=pl.lit(None, pl.UInt64))
    written = rows[written_name].drop_nulls().unique().to_frame()
    names = written.with_columns(name=host_name(pl.col(written_name)))
    rows = rows.hstack(looked_up(rows, names, written_name))
    pairs = []
    for own, theirs in ((("name",), ("claimed",)), ((), ())):
        keys = flows.select("pair", key=hash_of(*_SERVICE, *theirs)).group_by("key").min()
        pairs.append(looked_up(rows.select(key=hash_of(*_SERVICE, *own)), keys, "key")["pair"])
    return rows.with_columns(pair=pairs[0].fill_null(pairs[1])).drop_nulls("pair")
