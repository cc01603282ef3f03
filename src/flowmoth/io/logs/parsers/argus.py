"""Argus flows as `ra` prints them with a delimiter: the binetflow files of CTU-13."""

import re
import socket

import polars as pl

from flowmoth.core.schema import CONNECTION_SCHEMA, ReadOptions
from flowmoth.errors import InputError
from flowmoth.io.formats import LogFormat
from flowmoth.io.labels import map_distinct
from flowmoth.io.logs.account import Account
from flowmoth.io.logs.cells import Cells
from flowmoth.io.logs.delimited import DelimitedParser, Header
from flowmoth.io.logs.flows import (
    ACK,
    ETHERNET_BYTES,
    FIN,
    MAX_PORT,
    RST,
    SYN,
    flag_bits,
    in_zeek_terms,
    transport,
)
from flowmoth.io.logs.parser import no_connections
from flowmoth.io.logs.stitching import Stitching

_NOT_IP = ["arp", "rarp", "llc", "ipx/spx", "decnet", "lldp", "stp", "isis", "loop"]
_MAC_ADDRESS = r"^([[:xdigit:]]{1,2}:){5}[[:xdigit:]]{1,2}$"
_TIME_OF_DAY = r"^\d\d:\d\d:\d\d"
_PAYLOAD_FIELDS = ("srcudata", "dstudata")
# Without `-Z b`, ra gives the state of a TCP flow as one word.
_STATE_OF_WORD = {
    **dict.fromkeys(("REQ", "INT"), "S0"),
    **dict.fromkeys(("ACC", "EST", "CON"), "S1"),
    **dict.fromkeys(("CLO", "FIN"), "SF"),
    "RST": "RSTO",
    "TIM": "OTH",
}
# Enough to tell whether a later report may continue this one.
_FLAGS_OF_WORD = {
    "REQ": SYN,
    "ACC": SYN | ACK,
    "EST": ACK,
    "CON": ACK,
    "CLO": FIN,
    "FIN": FIN,
    "RST": RST,
}


class ArgusParser(DelimitedParser):
    fields = frozenset(
        {"starttime", "lasttime", "dur", "proto", "srcaddr", "sport", "dstaddr", "dport", "state"}
        | {"totpkts", "srcpkts", "dstpkts", "totbytes", "srcbytes", "dstbytes"}
        | {"sappbytes", "dappbytes"}
    )
    source_fields = ("srcaddr",)

    def __init__(self, account: Account, options: ReadOptions):
        super().__init__(account, options)
        self._stitching = Stitching(account)

    def mend(self, cells: list[bytes], header: Header) -> list[bytes]:
        """Payload is printed as it is, with any separators and quotation marks that it holds."""
        places = [place for place, name in enumerate(header.names) if name in _PAYLOAD_FIELDS]
        if not places or len(cells) < len(header.names):
            return super().mend(cells, header)
        after = len(header.names) - places[-1] - 1
        blank = [b""] * (places[-1] - places[0] + 1)
        return [*cells[: places[0]], *blank, *cells[len(cells) - after :]]

    def convert(self, cells: Cells) -> pl.DataFrame:
        managing = cells.text("proto").str.to_lowercase() == "man"
        cells = cells.without(managing, "Argus management records")
        not_ip = cells.text("proto").str.to_lowercase().is_in(_NOT_IP)
        not_ip |= cells.text("srcaddr").str.contains(_MAC_ADDRESS)
        cells = cells.without(not_ip, "flows that are not IP")
        if cells.text("starttime").str.contains(_TIME_OF_DAY).any():
            raise InputError(f"{self.account.name} has times without dates: write it with `ra -u`")
        start, proto = cells.time("starttime"), transport(cells.text("proto"))
        lasted = (cells.time("lasttime") - start).round(6).clip(lower_bound=0)
        state = cells.text("state").str.to_uppercase()
        flags = state.str.extract_groups(r"^([A-Z\d]*)_([A-Z\d]*)$").struct.unnest()
        by_word = state.replace_strict(_FLAGS_OF_WORD, default=None, return_dtype=pl.Int64)
        extra = {
            "orig_flags": flag_bits(flags["1"]).fill_null(by_word),
            "resp_flags": flag_bits(flags["2"]),
            "total_pkts": cells.count("totpkts"),
            "orig_app_bytes": cells.count("sappbytes"),
            "resp_app_bytes": cells.count("dappbytes"),
        }
        fields = {
            "ts": start,
            "id.orig_h": cells.text("srcaddr"),
            "id.resp_h": cells.text("dstaddr"),
            **_ports(cells, proto),
            "proto": proto,
            "duration": cells.seconds("dur").fill_null(lasted),
            "conn_state": state.replace_strict(_STATE_OF_WORD, default=None),
            **_sides(cells, "bytes"),  # with headers, for now
            **_sides(cells, "pkts"),
        }
        return _completed(self._stitching.push(self.records(cells, fields | extra, tuple(extra))))

    def flush(self) -> pl.DataFrame:
        flows = self._stitching.flush()
        return no_connections() if flows is None else _completed(flows)


def _sides(cells: Cells, unit: str) -> dict[str, pl.Series]:
    """Each side's count, from any two of the total and its parts."""
    total, sent, received = (cells.count(part + unit) for part in ("tot", "src", "dst"))
    return {
        f"orig_{unit}": sent.fill_null((total - received).clip(lower_bound=0)),
        f"resp_{unit}": received.fill_null((total - sent).clip(lower_bound=0)),
    }


def _completed(flows: pl.DataFrame) -> pl.DataFrame:
    """Many files give only the total of packets. Its split is kept where it is certain."""
    total, by_word = pl.col("total_pkts"), pl.when(proto="tcp").then("conn_state")
    silent, unheard = pl.col("resp_bytes") == 0, pl.col("orig_bytes") == 0
    half = pl.when(pl.col("resp_bytes").is_not_null()).then(total // 2)
    back = pl.when(silent).then(0).when(unheard).then(total).otherwise(half)
    flows = flows.with_columns(
        certain=pl.col("orig_pkts").is_not_null() | silent | unheard | (total == 2),
        orig_pkts=pl.col("orig_pkts").fill_null(total - back),
        resp_pkts=pl.col("resp_pkts").fill_null(back),
        orig_flags=pl.when(pl.col("resp_flags").is_not_null()).then("orig_flags"),
        by_word=by_word,
    )
    empty = (pl.col("orig_bytes") + pl.col("resp_bytes")).fill_null(0) == 0
    refused = (pl.col("by_word") == "RSTO") & (pl.col("orig_pkts") == pl.col("resp_pkts")) & empty
    return (
        in_zeek_terms(flows, ETHERNET_BYTES)
        .with_columns(
            pl.when("certain").then(pl.col("orig_pkts", "resp_pkts")),
            conn_state=pl.coalesce(pl.when(refused).then(pl.lit("REJ")), "by_word", "conn_state"),
            orig_bytes=pl.coalesce("orig_app_bytes", "orig_bytes"),
            resp_bytes=pl.coalesce("resp_app_bytes", "resp_bytes"),
        )
        .select(CONNECTION_SCHEMA.names())
    )


def _ports(cells: Cells, proto: pl.Series) -> dict[str, pl.Series]:
    """For ICMP the source port holds the type in its low byte and the code in its high one."""
    source, target = (_port_numbers(cells.text(name)) for name in ("sport", "dport"))
    icmp = (proto == "icmp").fill_null(False)
    return {
        "id.orig_p": (source % 256).zip_with(icmp, source),
        "id.resp_p": (source // 256).zip_with(icmp, target),
    }


def _port_numbers(text: pl.Series) -> pl.Series:
    ports = text.cast(pl.UInt16, strict=False)
    if ports.null_count() > text.null_count():
        others = text.set(ports.is_not_null(), None)
        ports = ports.fill_null(map_distinct(others, _port_number).cast(pl.UInt16))
    return ports.cast(pl.Int32)


def _port_number(text: str) -> str | None:
    """Without `-n`, ra prints a port's name from the system's table of services."""
    try:
        if text.lower().startswith("0x"):
            port = int(text, 16)
        elif digits := re.fullmatch(r"(\d+)(?:\W(\d{3})|\.0)?", text):  # as a spreadsheet saves it
            port = int("".join(digits.groups("")))
        else:
            port = socket.getservbyname(text)
    except (OSError, ValueError, OverflowError):
        return None
    return str(port) if port <= MAX_PORT else None


FORMATS = [
    LogFormat(
        "argus", ArgusParser, "Argus", "StartTime", headers=({"starttime", "srcaddr", "dstaddr"},)
    )
]
