"""Suricata's DNS events, in versions 1 to 3, with each query and its answer joined as in Zeek.

Version 1 has an event for each record of an answer. Version 2 has one, which lists the records
under `answers` or by type under `grouped`. Version 3 lists the question too, under `queries`.
"""

import re
from functools import partial

import polars as pl

from flowmoth.core.events import LOG_SCHEMAS, Events, record_times
from flowmoth.io.addresses import short_address
from flowmoth.io.labels import map_distinct
from flowmoth.io.logs.account import Account
from flowmoth.io.logs.cells import Cells
from flowmoth.io.logs.field_map import joined
from flowmoth.io.logs.parser import turned_round

ANSWER_SECONDS = 10.0
"""How long a query waits for its answer, as in Zeek."""
MAX_WAITING = 100_000

_GROUPED_TYPES = ("CNAME", "A", "AAAA", "PTR", "TXT", "NULL", "MX", "NS")
KEYS = ("dns/type", "dns/version", "dns/id", "dns/rdata")
LISTS = {
    "dns/queries": pl.List(pl.Struct({"rrname": pl.String, "rrtype": pl.String})),
    "dns/answers": pl.List(pl.Struct({"rdata": pl.String})),
    **{f"dns/grouped/{kind}": pl.List(pl.String) for kind in _GROUPED_TYPES},
}
_FULL_IPV6 = re.compile(r"\b[0-9a-f]{4}(?::[0-9a-f]{4}){7}\b")
_SERVER_PORTS = [53, 5353, 5355]
_SCHEMA = LOG_SCHEMAS["dns"]
_NONE = pl.DataFrame(schema=_SCHEMA)


def in_one_version(cells: Cells) -> Cells:
    """The cells with the question where version 2 has it, and the answers as one text."""
    question = pl.col("dns_queries").list.first().struct
    listed = pl.col("dns_answers").list.eval(pl.element().struct.field("rdata"))
    grouped = [pl.col(f"dns_grouped_{kind.lower()}").fill_null([]) for kind in _GROUPED_TYPES]
    frame = cells.frame.with_columns(
        dns_rrname=pl.coalesce("dns_rrname", question.field("rrname")),
        dns_rrtype=pl.coalesce("dns_rrtype", question.field("rrtype")).replace("ANY", "*"),
        answers=joined(pl.coalesce(listed, pl.concat_list("dns_rdata", *grouped))),
    )
    return Cells(frame.with_columns(_with_short_addresses(frame["answers"])), cells.account)


def _with_short_addresses(answers: pl.Series) -> pl.Series:
    """Suricata writes IPv6 answers in full, and they must equal the addresses of connections."""
    in_full = answers.str.contains(_FULL_IPV6.pattern)
    if not in_full.any():
        return answers
    shorten = partial(_FULL_IPV6.sub, lambda found: short_address(found[0]) or found[0])
    short = map_distinct(answers.filter(in_full), shorten)
    return answers.clone().scatter(in_full.arg_true(), short)


def message_fields(cells: Cells) -> dict[str, pl.Series]:
    """What `Lookups` needs beside the fields of a DNS record."""
    is_answer = cells.text("dns_type").is_in(["answer", "response"]).fill_null(False)
    return {
        "is_answer": is_answer,
        "is_part": is_answer & cells.text("dns_version").fill_null("1").eq("1"),
        "message_id": cells.text("dns_id"),
    }


class Lookups:
    """Holds messages until the rest of their lookup has come, or will not."""

    def __init__(self, account: Account):
        self._account = account
        self._waiting: pl.DataFrame | None = None

    def push(self, messages: pl.DataFrame) -> pl.DataFrame:
        """The lookups that these messages complete."""
        if messages.is_empty():
            return _NONE
        # Some versions give an answer the addresses of its packet, and others those of its flow.
        from_server = pl.col("id.orig_p").is_in(_SERVER_PORTS)
        to_server = pl.col("id.resp_p").is_in(_SERVER_PORTS)
        messages = turned_round(messages, pl.col("is_answer") & from_server & ~to_server)
        latest = messages["ts"][-1]
        if self._waiting is not None:
            messages = pl.concat([self._waiting.select(messages.columns), messages])
        self._waiting = _numbered(messages)
        return self._release(latest)

    def due(self, others: Events) -> pl.DataFrame:
        """The lookups that have waited in vain, by the time of the events that came since."""
        times = [record_times(frame[-1:])[0] for log, frame in others.logs() if log != "dns"]
        if self._waiting is None or not times:
            return _NONE
        return self._release(max(*times, self._waiting["ts"].to_numpy().max()))

    def flush(self) -> pl.DataFrame:
        waiting, self._waiting = self._waiting, None
        return _NONE if waiting is None else self._joined(waiting)

    def _release(self, now: float) -> pl.DataFrame:
        assert self._waiting is not None
        whole = (pl.col("is_answer") & ~pl.col("is_part")).any().over("lookup")
        old = ((pl.col("ts") - now).abs() > ANSWER_SECONDS).all().over("lookup")
        done = self._waiting.select(whole | old).to_series()
        ready, waiting = self._waiting.filter(done), self._waiting.filter(~done)
        if waiting.height > MAX_WAITING:
            return self.flush()
        self._waiting = waiting if waiting.height else None
        return self._joined(ready)

    def _joined(self, messages: pl.DataFrame) -> pl.DataFrame:
        lookups = messages.group_by("lookup", maintain_order=True).agg(
            pl.col(name for name in _SCHEMA if name not in ("rcode_name", "answers")).first(),
            pl.col("rcode_name").filter("is_answer").first(),
            pl.col("answers").filter("is_answer"),
        )
        answered = messages.height - lookups.height
        self._account.passed_over("DNS answers that were joined to their query", answered)
        answers = pl.col("answers").list.join(",").replace("", None)
        return lookups.with_columns(answers).select(_SCHEMA.names()).sort("ts", maintain_order=True)


def _numbered(messages: pl.DataFrame) -> pl.DataFrame:
    """The messages by `lookup`. A query begins one, and an answer continues it."""
    flow = pl.coalesce("uid", pl.format("{} {} {}", "id.orig_h", "id.orig_p", "id.resp_h"))
    key = [flow.alias("flow"), pl.col("message_id")]
    # Some clients use one id for all their queries. A record of version 1 has its own name.
    if not messages["is_part"].any():
        key += [pl.col("query"), pl.col("qtype_name")]
    continues = (
        (pl.col("key") == pl.col("key").shift())
        & pl.col("is_answer")
        & (pl.col("is_part") | ~pl.col("is_answer").shift())
        & (pl.col("ts").diff() <= ANSWER_SECONDS)
    )
    return (
        messages.with_columns(key=pl.struct(key).hash())
        .sort("key", "ts", maintain_order=True)
        .with_columns(lookup=(~continues.fill_null(False)).cum_sum())
    )
