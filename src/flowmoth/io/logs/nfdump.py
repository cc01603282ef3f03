"""NetFlow and IPFIX as `nfdump -o csv` prints them, in the layouts of versions 1.6 and 1.7."""

import re

import polars as pl

from flowmoth.core.schema import CONNECTION_SCHEMA, ReadOptions
from flowmoth.io.logs.account import Account
from flowmoth.io.logs.cells import Cells
from flowmoth.io.logs.delimited import DelimitedParser
from flowmoth.io.logs.flows import MAX_PORT, flag_bits, in_zeek_terms, transport
from flowmoth.io.logs.pairing import Pairing
from flowmoth.io.logs.parser import no_connections
from flowmoth.io.logs.stitching import Stitching

_TRAILER = re.compile(rb'"?(Summary|flows\W+bytes|No match(ing|ed) flows)')
_MOST_DAYS = 100_000
_SUMMARY_HEADER = b"avg_bps"


class NfdumpParser(DelimitedParser):
    fields = frozenset(
        {"ts", "te", "td", "sa", "da", "sp", "dp", "pr", "flg", "ipkt", "ibyt", "opkt", "obyt"}
        | {"firstseen", "lastseen", "duration", "srcaddr", "dstaddr", "srcport", "dstport"}
        | {"proto", "flags", "packets", "bytes", "inpackets", "inbytes", "outpackets", "outbytes"}
    )
    source_fields = ("sa", "srcaddr")

    def __init__(self, account: Account, options: ReadOptions):
        super().__init__(account, options)
        self._pairing = Pairing(account)
        self._stitching = Stitching(account)
        self._totals_follow = False

    def is_trailer(self, line: bytes) -> bool:
        totals, self._totals_follow = self._totals_follow, _SUMMARY_HEADER in line
        return totals or bool(_TRAILER.match(line))

    def convert(self, cells: Cells) -> pl.DataFrame:
        start, proto = cells.time("ts", "firstseen"), transport(cells.text("pr", "proto"))
        # A spreadsheet turns nfdump's dates into days since 1900, which would pass for seconds.
        days = cells.raw("ts", "firstseen").cast(pl.Float64, strict=False) < _MOST_DAYS
        start = start.set(days.fill_null(False), None)
        lasted = (cells.time("te", "lastseen") - start).round(3).clip(lower_bound=0)
        flags = flag_bits(cells.text("flg", "flags"))
        fields = {
            "ts": start,
            "id.orig_h": cells.text("sa", "srcaddr"),
            "id.resp_h": cells.text("da", "dstaddr"),
            **_ports(cells, (proto == "icmp").fill_null(False)),
            "proto": proto,
            "duration": cells.seconds("td", "duration").fill_null(lasted),
            "orig_pkts": cells.count("ipkt", "packets", "inpackets"),
            "resp_pkts": cells.count("opkt", "outpackets").fill_null(0),
            # Until the directions are paired, the sizes include headers.
            "orig_bytes": cells.count("ibyt", "bytes", "inbytes"),
            "resp_bytes": cells.count("obyt", "outbytes").fill_null(0),
            # Exporters that do not record flags send zeros.
            "orig_flags": flags.set((flags == 0).fill_null(False), None),
        }
        flows = self.records(cells, fields, keep=("orig_flags",))
        whole = self._stitching.push(flows.with_columns(resp_flags=pl.lit(None, pl.Int64)))
        return _connections(self._pairing.push(whole))

    def flush(self) -> pl.DataFrame:
        last = self._stitching.flush()
        if last is None:
            return no_connections()
        return _connections(pl.concat([self._pairing.push(last), self._pairing.flush()]))


def _connections(flows: pl.DataFrame) -> pl.DataFrame:
    return in_zeek_terms(flows, link_bytes=0).select(CONNECTION_SCHEMA.names())


def _ports(cells: Cells, icmp: pl.Series) -> dict[str, pl.Series]:
    """For ICMP the target port is written as type.code, or as 256 times the type plus the code."""
    text = cells.text("dp", "dstport")
    parts = text.str.extract_groups(r"^(\d{1,3})[.,](\d{1,3})$").struct.unnest().cast(pl.Int64)
    packed = (parts["1"] * 256 + parts["2"]).cast(pl.String)
    plain = packed.zip_with(icmp & packed.is_not_null(), text)
    target = Cells(pl.DataFrame({"line": cells.lines, "dp": plain}), cells.account)
    ports = target.count("dp", most=MAX_PORT)
    return {
        "id.orig_p": (ports // 256).zip_with(icmp, cells.count("sp", "srcport", most=MAX_PORT)),
        "id.resp_p": (ports % 256).zip_with(icmp, ports),
    }
