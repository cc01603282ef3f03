"""Addresses as numbers, and sets of networks to look them up in."""

import ipaddress
import socket
from collections.abc import Iterable
from functools import cached_property

import polars as pl

from flowmoth.errors import InputError

Network = ipaddress.IPv4Network | ipaddress.IPv6Network

IPV4_START = 0xFFFF << 32
"""IPv4 addresses are numbered as IPv6 maps them, so that one column holds both."""

_IPV4 = r"^(?:(?:25[0-5]|2[0-4]\d|1?\d?\d)\.){3}(?:25[0-5]|2[0-4]\d|1?\d?\d)$"


def is_address(text: pl.Expr) -> pl.Expr:
    """Whether a host is given as an address, and so is no name."""
    return text.str.contains(r"^[\d.]+$|:")


def address_numbers(addresses: pl.Series) -> pl.Series:
    """Each address as a UInt128, or null for text that is none."""
    text = pl.col("text")
    octets = pl.when(text.str.contains(_IPV4)).then(text).str.split_exact(".", 3)
    weighted = (pl.nth(place).cast(pl.UInt64) * 256 ** (3 - place) for place in range(4))
    numbers = (
        addresses.to_frame("text")
        .select(octets.struct.unnest())
        .select((pl.sum_horizontal(weighted, ignore_nulls=False) + IPV4_START).cast(pl.UInt128))
        .to_series()
    )
    others = (numbers.is_null() & addresses.is_not_null()).arg_true()
    parsed = pl.Series(list(map(_ipv6_number, addresses[others])), dtype=pl.UInt128)
    return (
        numbers.scatter(others, parsed).alias("number") if len(others) else numbers.alias("number")
    )


def _ipv6_number(text: str) -> int | None:
    try:
        return int.from_bytes(socket.inet_pton(socket.AF_INET6, text.partition("%")[0]))
    except (OSError, ValueError):
        return None


def without_host_bits(numbers: pl.Expr, bits: int) -> pl.Expr:
    return numbers // pl.lit(1 << bits, pl.UInt128) if bits < 128 else numbers * 0


def parse_network(text: object) -> Network:
    try:
        return ipaddress.ip_network(text.strip(), strict=False)  # type: ignore[attr-defined]
    except (ValueError, AttributeError):
        raise InputError(
            f'{text!r} is not an address or a network, such as "10.0.0.5" or "10.0.0.0/24"'
        ) from None


class Networks:
    """Addresses and networks in CIDR form. A look-up costs one probe for each length of prefix."""

    def __init__(self, networks: Iterable[str] | pl.Series) -> None:
        entries = pl.Series("entry", networks, pl.String)
        parts = entries.str.split_exact("/", 1).struct.unnest()
        width = pl.when(pl.col("entry").str.contains(":", literal=True)).then(128).otherwise(32)
        table = pl.DataFrame([entries, address_numbers(parts[:, 0])]).with_columns(
            bits=(width - parts[:, 1].cast(pl.Int32)).fill_null(0), ipv6=width == 128
        )
        self._prefixes = [
            (bits, ipv6, part.select("entry", prefix=without_host_bits(pl.col("number"), bits)))
            for (bits, ipv6), part in table.sort("bits").group_by(
                "bits", "ipv6", maintain_order=True
            )
        ]

    def __bool__(self) -> bool:
        return bool(self._prefixes)

    def find(self, numbers: pl.Series) -> pl.Series:
        """For each address number, the narrowest entry that holds it, or null."""
        number = pl.col("number")
        is_ipv6 = without_host_bits(number, 32) != IPV4_START >> 32
        found = [
            pl.when(is_ipv6 == ipv6).then(
                without_host_bits(number, bits).replace_strict(
                    *table.unique("prefix", keep="first").select("prefix", "entry"), default=None
                )
            )
            for bits, ipv6, table in self._prefixes
        ]
        nothing = pl.lit(None, pl.String)
        return numbers.to_frame("number").with_columns(entry=pl.coalesce(*found, nothing))["entry"]

    def holds(self, numbers: pl.Series) -> pl.Series:
        held = pl.Series("entry", [False]).new_from_index(0, len(numbers))
        is_ipv6 = (numbers < IPV4_START) | (numbers >= IPV4_START + (1 << 32))
        for ipv6, (firsts, lasts) in self._ranges.items():
            before = firsts.search_sorted(numbers.fill_null(0), "right").cast(pl.Int64) - 1
            held |= (is_ipv6 == ipv6) & (before >= 0) & (numbers <= lasts.gather(before))
        return held.fill_null(False)

    @cached_property
    def _ranges(self) -> dict[bool, tuple[pl.Series, pl.Series]]:
        """For IPv6 and not: the networks' first addresses in order, and how far they reach."""
        ranges: dict[bool, list[pl.DataFrame]] = {}
        for bits, ipv6, table in self._prefixes:
            host_bits = pl.lit((1 << bits) - 1, pl.UInt128)
            first = pl.col("prefix") * host_bits + pl.col("prefix")
            ends = table.drop_nulls().select(first=first, last=first + host_bits)
            ranges.setdefault(ipv6, []).append(ends)
        ordered = {ipv6: pl.concat(parts).sort("first") for ipv6, parts in ranges.items()}
        return {
            ipv6: (ends["first"], ends["last"].cum_max())
            for ipv6, ends in ordered.items()
            if ends.height
        }

    def holds_text(self, addresses: pl.Series) -> pl.Series:
        """As `holds`, parsing each distinct address once."""
        distinct = addresses.unique()
        return addresses.is_in(distinct.filter(self.holds(address_numbers(distinct))).implode())
