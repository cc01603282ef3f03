"""IP addresses in their one short form, so that equal addresses are equal text."""

import re
import socket
from functools import lru_cache
from ipaddress import IPv6Address

import polars as pl

from flowmoth.io.labels import map_distinct

_OCTET = r"(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
IPV4 = rf"{_OCTET}(?:\.{_OCTET}){{3}}"
"""A pattern for an IPv4 address that is in its short form already."""

_PADDED = r"(?:^|\.)0[0-9]"
_DOTTED = re.compile(r"[0-9]{1,3}(\.[0-9]{1,3}){3}")


@lru_cache(maxsize=1 << 16)
def short_address(text: str) -> str | None:
    """As `ipaddress` prints it, or None for other text. IPv4 written as IPv6 is IPv4, as in Zeek.

    >>> short_address("[2001:0DB8:0:0::1]"), short_address("::ffff:10.0.0.1")
    ('2001:db8::1', '10.0.0.1')
    """
    if _DOTTED.fullmatch(text):
        octets = [int(octet) for octet in text.split(".")]
        return ".".join(map(str, octets)) if max(octets) < 256 else None
    try:  # five times as quick as `ipaddress`
        packed = socket.inet_pton(socket.AF_INET6, text.strip("[]").partition("%")[0])
    except (OSError, ValueError):
        return None
    short = socket.inet_ntop(socket.AF_INET6, packed)
    if "." in short:
        address = IPv6Address(packed)
        return str(address.ipv4_mapped or address)
    return short


def short_addresses(texts: pl.Series) -> pl.Series:
    """Each address in its short form, and null for text that is none."""
    unusual = ~texts.str.contains(f"^{IPV4}$")
    if not unusual.any():
        return texts
    others = texts.filter(unusual)
    short = map_distinct(others, short_address)
    return texts if short.equals(others) else texts.clone().scatter(unusual.arg_true(), short)


def tidy_addresses(texts: pl.Series) -> pl.Series:
    """Each address in its short form. Other text, such as a host's name, stays as it is."""
    # One search of all the text is several times as quick as one for each address.
    joined = texts.str.join(".")
    if not (joined.str.contains(":", literal=True).item() or joined.str.contains(_PADDED).item()):
        return texts
    return short_addresses(texts).fill_null(texts)
