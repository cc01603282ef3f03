"""The packets of each simulated connection: who sends what, and when."""

import polars as pl

from flowmoth.simulate.records import CLOSING_PACKETS, ESTABLISHED, OPENING_PACKETS, SEGMENT_BYTES

FIN, SYN, RST, PSH, ACK = 1, 2, 4, 8, 16
_ROUND_TRIP = 30_000  # microseconds


def packets_of(connections: pl.DataFrame) -> pl.DataFrame:
    """One row a packet, in order of time.

    The columns are `connection` (its row), `time` (microseconds), `reply` (sent by the responder),
    `size` (payload bytes), `greets` (the sender's first payload), and TCP's `flags`, `seq`, `ack`.
    """
    rows = connections.lazy().with_row_index("connection")
    packets = pl.concat([_side(rows, "orig"), _side(rows, "resp")]).sort("connection", "turn")
    place, count = pl.col("place"), pl.col("count")
    # The ACK of the last FIN shares its time, since a duration ends at that FIN.
    last = (count - 1 - pl.col("trails").cast(pl.Int64)).clip(1)
    offset = (pl.col("span") * (place / last).clip(0, 1)).cast(pl.Int64)
    # A meter gives up on a SYN that is not answered soon.
    offset = pl.when(place == 1, last > 1).then(offset.clip(0, _ROUND_TRIP)).otherwise(offset)
    used = pl.col("size") + (pl.col("flags") & (SYN | FIN) > 0)

    def sent_before(by_responder: bool) -> pl.Expr:
        own = used * (pl.col("reply") == by_responder)
        earlier = own.cum_sum() - own
        initial = pl.col("connection").cast(pl.Int64) * 2654435761 + by_responder * 0x5BD1E995
        return (initial + earlier - pl.when(place == 0).then(earlier).forward_fill()) % (1 << 32)

    forward, backward = sent_before(False), sent_before(True)
    return (
        packets.with_columns(place=pl.int_range(pl.len()).over("connection"))
        .select(
            "connection",
            "reply",
            "size",
            "greets",
            "flags",
            time=pl.col("start") + offset,
            seq=pl.when("reply").then(backward).otherwise(forward),
            ack=pl.when(place == 0).then(0).when("reply").then(forward).otherwise(backward),
        )
        .sort("time", maintain_order=True)
        .collect()
    )


def _side(connections: pl.LazyFrame, side: str) -> pl.LazyFrame:
    """One side's packets. `turn` interleaves the sides: handshake below 0, close above 1."""
    reply = side == "resp"
    state, tcp, index = pl.col("conn_state"), pl.col("proto") == "tcp", pl.col("index")
    sent = pl.col(f"{side}_pkts")
    opening = pl.when(tcp).then(OPENING_PACKETS[side]).otherwise(0)
    closing = tcp * state.replace_strict(CLOSING_PACKETS[side], default=0, return_dtype=pl.Int64)
    step, steps = index - opening, sent - opening - closing
    opens, closes = step < 0, step >= steps
    # Zeek's record of a lone datagram has no size.
    payload = pl.col(f"{side}_bytes").fill_null(pl.when(tcp).then(0).otherwise(48))
    size = pl.when(opens).then(0).otherwise((payload - step * SEGMENT_BYTES).clip(0, SEGMENT_BYTES))
    flags = (
        pl.when(~state.is_in(ESTABLISHED))
        .then(RST | ACK if reply else SYN)
        .when(index == 0)
        .then(SYN | ACK if reply else SYN)
        .when(step == steps)
        .then(pl.when(state == "SF").then(FIN | ACK).otherwise(RST | ACK))
        .when(size > 0)
        .then(PSH | ACK)
        .otherwise(ACK)
    )
    turn = (
        pl.when(opens)
        .then(2 * index + reply - 3)
        .when(closes)
        .then(2 * (step - steps) + reply + 2)
        .otherwise((step + reply / 2) / steps)
    )
    return (
        connections.filter(sent > 0)
        .with_columns(index=pl.int_ranges(sent))
        .explode("index", empty_as_null=False)
        .select(
            "connection",
            start=(pl.col("ts") * 1e6).round().cast(pl.Int64),
            span=(pl.col("duration").fill_null(0) * 1e6).round(),
            count=pl.col("orig_pkts") + pl.col("resp_pkts"),
            trails=tcp & (state == "SF"),
            reply=reply,
            size=size,
            greets=step == 0,
            flags=flags,
            turn=turn,
        )
    )
