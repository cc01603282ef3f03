"""Inferring the protocol and the state of a connection where a log does not give them."""

import polars as pl

from flowmoth.core.tally import Tally

_TCP_STATES = ["S1", "S2", "S3", "REJ", "RSTO", "RSTR", "RSTOS0", "RSTRH", "SH"]
_STATES = [*_TCP_STATES, "S0", "SF", "SHR", "OTH"]
_UDP_SERVICES = r"(?i)\b(dns|ntp|dhcp|snmp|syslog|sip|radius|quic|dtls|tftp|vxlan|teredo)\b"
_UDP_PORTS = [53, 67, 68, 69, 123, 137, 138, 161, 162, 500, 514, 546, 547, 1900, 4500, 5353, 5355]
_ICMP_TYPES = [0, 3, 5, 8, 11, 13, 14, *range(128, 138), 143]
_MULTICAST = r"^(2(2[4-9]|3\d)\.|ff..:|255\.)"
_MOST_REFUSED_SYNS = 3  # Windows tries three times

_STATE, _PROTO = pl.col("conn_state"), pl.col("proto")
_FROM_PORT, _TO_PORT = pl.col("id.orig_p"), pl.col("id.resp_p")
_SENT, _RECEIVED = pl.col("orig_bytes"), pl.col("resp_bytes")
_PACKETS_OUT, _PACKETS_BACK = pl.col("orig_pkts"), pl.col("resp_pkts")


def first_of(*cases: tuple[pl.Expr, str]) -> pl.Expr:
    """The word beside the first condition that holds, or null."""
    return pl.coalesce(pl.when(condition).then(pl.lit(word)) for condition, word in cases)


LIKELY_PROTOCOL = first_of(
    (_FROM_PORT.is_in(_ICMP_TYPES) & (max(_ICMP_TYPES) >= _TO_PORT), "icmp"),
    (_TO_PORT.is_in(_UDP_PORTS) | _FROM_PORT.is_in(_UDP_PORTS), "udp"),
    (pl.col("id.resp_h").str.contains(_MULTICAST), "udp"),
    (
        pl.any_horizontal(
            pl.col("id.resp_p", "conn_state", "resp_pkts", "resp_bytes").is_not_null()
        ),
        "tcp",
    ),
)
"""By ports and addresses. Null where a record has nothing to go by."""

_PROTOCOL = pl.coalesce(
    first_of(
        (_STATE.is_in(_TCP_STATES), "tcp"),
        (pl.col("service").str.contains(_UDP_SERVICES), "udp"),
        # TCP carries nothing before its handshake.
        ((_SENT > 0) & ((_STATE == "S0") | ((_STATE == "SF") & (_PACKETS_OUT <= 2))), "udp"),
    ),
    LIKELY_PROTOCOL,
)
_UNANSWERED = pl.coalesce(_PACKETS_BACK == 0, _RECEIVED == 0)
_NO_PAYLOAD = (_SENT.fill_null(0) == 0) & (_RECEIVED.fill_null(0) == 0)
_TCP_STATE = first_of(
    # One side of a conversation, where the other took another route.
    ((_PACKETS_BACK == 0) & (_SENT > 0) & (_PACKETS_OUT > _MOST_REFUSED_SYNS), "OTH"),
    (_PACKETS_OUT == 0, "OTH"),
    ((_PACKETS_BACK == 0) | (_UNANSWERED & _NO_PAYLOAD), "S0"),
    (_NO_PAYLOAD & (_PACKETS_OUT == _PACKETS_BACK) & (_PACKETS_OUT <= _MOST_REFUSED_SYNS), "REJ"),
    (_NO_PAYLOAD & (_PACKETS_OUT == 2) & (_PACKETS_BACK == 1), "RSTO"),  # a half-open scan
    (_UNANSWERED.is_not_null(), "SF"),
)
_LIKELY_STATE = (
    pl.when(_PROTO == "tcp")
    .then(_TCP_STATE)
    .when(_PROTO == "udp")
    .then(first_of((_UNANSWERED, "S0"), (_PACKETS_OUT == 0, "SHR"), (~_UNANSWERED, "SF")))
    .when(_PROTO.is_not_null())
    .then(pl.lit("OTH"))
)
_LONE_PACKET = pl.all_horizontal(pl.col("orig_bytes", "resp_bytes", "resp_pkts").is_null())


def inferred(rows: pl.DataFrame, tally: Tally, zeek_sizes: bool = False) -> pl.DataFrame:
    """The connections with a protocol and, where the counts show one, an ordinary Zeek state.

    `zeek_sizes` says that the log gives sizes as Zeek does: for all but a lone packet.
    """
    if not rows["conn_state"].is_in(_STATES).all():
        state = _STATE.str.to_uppercase()
        rows = rows.with_columns(pl.when(state.is_in(_STATES)).then(state))
    if unknown := rows["proto"].null_count():
        rows = rows.with_columns(_PROTO.fill_null(_PROTOCOL))
        unknown -= rows["proto"].null_count()
        tally.add("repaired", "connections whose protocol was inferred", unknown)
    if unknown := rows["conn_state"].null_count():
        lone = first_of((_LONE_PACKET & zeek_sizes, "S0"))
        state = pl.coalesce(_STATE, _LIKELY_STATE, lone)
        silence = pl.when(_STATE.is_null() & (state == "S0")).then(0)
        rows = rows.with_columns(state, _PACKETS_BACK.fill_null(silence))
        unknown -= rows["conn_state"].null_count()
        tally.add("repaired", "connections whose state was inferred", unknown)
    return rows
