"""NetFlow and IPFIX as nfdump prints them: CSV in the layouts of 1.6 and 1.7, and JSON."""

import re
from types import MappingProxyType

import polars as pl

from flowmoth.core.schema import CONNECTION_SCHEMA, ReadOptions
from flowmoth.io.formats import LogFormat
from flowmoth.io.logs.account import Account
from flowmoth.io.logs.cells import Cells
from flowmoth.io.logs.delimited import DelimitedParser
from flowmoth.io.logs.flows import MAX_PORT, flag_bits, in_zeek_terms, transport
from flowmoth.io.logs.jsonlines import JsonParser, Shape
from flowmoth.io.logs.pairing import Pairing
from flowmoth.io.logs.parser import LogParser, no_connections
from flowmoth.io.logs.stitching import Stitching

_NAMES = {  # in the long CSV layout, in the short or a chosen one, and in JSON
    "start": ("ts", "firstseen", "first", "t_first"),
    "end": ("te", "lastseen", "last", "t_last"),
    "event": ("eventtime", "t_event"),
    "received": ("tr", "received"),
    "duration": ("td", "duration"),
    "source": ("sa", "srcaddr", "src4_addr", "src6_addr"),
    "target": ("da", "dstaddr", "dst4_addr", "dst6_addr"),
    "source port": ("sp", "srcport", "src_port"),
    "target port": ("dp", "dstport", "dst_port"),
    "icmp type": ("icmptype", "icmp_type"),
    "icmp code": ("icmpcode", "icmp_code"),
    "proto": ("pr", "proto"),
    "flags": ("flg", "flags", "tcp_flags"),
    "packets": ("ipkt", "packets", "inpackets", "in_packets"),
    "bytes": ("ibyt", "bytes", "inbytes", "in_bytes"),
    "packets back": ("opkt", "outpackets", "out_packets"),
    "bytes back": ("obyt", "outbytes", "out_bytes"),
}
_FIELDS = tuple(name for names in _NAMES.values() for name in names)
_TRAILER = re.compile(rb'"?(Summary|flows\W+bytes|No match(ing|ed) flows)')
_SUMMARY_HEADER = b"avg_bps"


class _NetflowParser(LogParser):
    def __init__(self, account: Account, options: ReadOptions):
        super().__init__(account, options)
        self._pairing = Pairing(account)
        self._stitching = Stitching(account)

    def convert(self, cells: Cells) -> pl.DataFrame:
        # Here `label` is nfdump's own, which a filter sets.
        if "label" in cells and (cells.raw("label") == "<none>").any():
            label = pl.when(pl.col("label") != "<none>").then("label")
            cells = Cells(cells.frame.with_columns(label), self.account)
        flows = self.records(cells, _fields(cells), keep=("orig_flags",))
        whole = self._stitching.push(flows.with_columns(resp_flags=pl.lit(None, pl.Int64)))
        return _connections(self._pairing.push(_without_false_zeros(whole)))

    def flush(self) -> pl.DataFrame:
        last = self._stitching.flush()
        if last is None:
            return no_connections()
        paired = self._pairing.push(_without_false_zeros(last))
        return _connections(pl.concat([paired, self._pairing.flush()]))


class NfdumpParser(_NetflowParser, DelimitedParser):
    fields = frozenset(_FIELDS)
    source_fields = _NAMES["source"]
    _totals_follow = False

    def is_trailer(self, line: bytes) -> bool:
        totals, self._totals_follow = self._totals_follow, _SUMMARY_HEADER in line
        return totals or bool(_TRAILER.match(line))


class NfdumpJsonParser(_NetflowParser, JsonParser):
    shapes = MappingProxyType({"conn": Shape(_FIELDS, r'"src[46]_addr"\s*:')})
    record_key = "in_packets"
    other_records = "flows that are not IP"

    def see_other(self, line: str) -> None:
        self.is_mixed = True


def _fields(cells: Cells) -> dict[str, pl.Series]:
    start, proto = _start(cells), transport(cells.text(*_NAMES["proto"]))
    lasted = (cells.time(*_NAMES["end"]) - start).round(3).clip(lower_bound=0)
    flags = flag_bits(cells.text(*_NAMES["flags"]))
    return {
        "ts": start,
        "id.orig_h": cells.text(*_NAMES["source"]),
        "id.resp_h": cells.text(*_NAMES["target"]),
        **_ports(cells, (proto == "icmp").fill_null(False)),
        "proto": proto,
        "duration": cells.seconds(*_NAMES["duration"]).fill_null(lasted),
        "orig_pkts": cells.count(*_NAMES["packets"]),
        "resp_pkts": cells.count(*_NAMES["packets back"]).fill_null(0),
        # Until the directions are paired, the sizes include headers.
        "orig_bytes": cells.count(*_NAMES["bytes"]),
        "resp_bytes": cells.count(*_NAMES["bytes back"]).fill_null(0),
        # Exporters that do not record flags send zeros.
        "orig_flags": flags.set((flags == 0).fill_null(False), None),
    }


def _start(cells: Cells) -> pl.Series:
    """Where an exporter sends no start, nfdump prints 1970. The event's or the arrival's serves."""
    start = cells.time(*_NAMES["start"])
    for other in ("event", "received"):
        unset = (start < 86_400) & (start % 900 == 0)  # zero, in any time zone
        if unset.any():
            time = cells.time(*_NAMES[other])
            start = time.zip_with((unset & (time >= 86_400)).fill_null(False), start)
    return start


def _without_false_zeros(flows: pl.DataFrame) -> pl.DataFrame:
    """A firewall's events have both directions in a row, and count their payload but no packets."""
    counted = (pl.col("orig_pkts") + pl.col("resp_pkts") > 0).fill_null(True)
    return flows.with_columns(pl.when(counted).then(pl.col("orig_pkts", "resp_pkts")))


def _connections(flows: pl.DataFrame) -> pl.DataFrame:
    zeek = in_zeek_terms(flows, link_bytes=0)
    events = flows["resp_pkts"].is_null()
    sizes = (flows[name].zip_with(events, zeek[name]) for name in ("orig_bytes", "resp_bytes"))
    return zeek.with_columns(sizes).select(CONNECTION_SCHEMA.names())


def _ports(cells: Cells, icmp: pl.Series) -> dict[str, pl.Series]:
    """For ICMP the target port is written as type.code, or as 256 times the type plus the code."""
    text = cells.text(*_NAMES["target port"])
    parts = text.str.extract_groups(r"^(\d{1,3})[.,](\d{1,3})$").struct.unnest().cast(pl.Int64)
    packed = (parts["1"] * 256 + parts["2"]).cast(pl.String)
    plain = packed.zip_with(icmp & packed.is_not_null(), text)
    target = Cells(pl.DataFrame({"line": cells.lines, "dp": plain}), cells.account)
    ports = target.count("dp", most=MAX_PORT)
    kind, code = (cells.count(*_NAMES[name], most=255) for name in ("icmp type", "icmp code"))
    source = cells.count(*_NAMES["source port"], most=MAX_PORT)
    return {
        "id.orig_p": kind.fill_null(ports // 256).zip_with(icmp, source),
        "id.resp_p": code.fill_null(ports % 256).zip_with(icmp, ports),
    }


FORMATS = [
    LogFormat(
        "nfdump",
        NfdumpParser,
        "nfdump",
        "ts or firstSeen",
        headers=({"ts", "sa", "da"}, {"firstseen", "srcaddr", "dstaddr"}),
    ),
    LogFormat(
        "nfdump-json", NfdumpJsonParser, "nfdump", "first", json_keys="src[46]_addr|export_sysid"
    ),
]
