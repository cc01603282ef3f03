"""The address, network or domain that an entry of a threat feed names, however it is spelled."""

from ipaddress import ip_network

import polars as pl

from flowmoth.io.addresses import IPV4, short_addresses
from flowmoth.io.labels import map_distinct

_DEFANGED = {
    **dict.fromkeys(("[.]", "(.)", "{.}", "[dot]", "(dot)", "{dot}", "\\."), "."),
    "[:]": ":",
    "[://]": "://",
    "[/]": "/",
}
_NETWORK = r"^(?:[0-9.]+|[0-9a-f.]*:[0-9a-f.]*:[0-9a-f:.]*)/(?:[0-9]{1,3}|255\.[0-9.]+)$"
# A URL's scheme and user, an ad blocker's anchor or a wildcard; then a port, a path or options.
_BEFORE_HOST = r"^(?:[a-z][a-z0-9+]*://(?:[^/?#]*@)?|\|\|)?(?:\*?\.)?"
_AFTER_HOST = r"[/?#^|].*$"
_PORT = r"^([^:]+|\[.*\]):[0-9]{1,5}$"
_DOMAIN = r"^(?:[a-z0-9_-]{1,63}\.)+(?:[a-z]{2,63}|xn--[a-z0-9-]{1,59})$"
_LONGEST_DOMAIN = 253
# Placeholders, which would match a host's talk with itself, or all traffic.
_NOBODY = r"^(?:0\.0\.0\.0|127\.[0-9.]+|255\.255\.255\.255|::1?|localhost\.localdomain|.*/0)$"


def indicators(entries: pl.Series) -> pl.DataFrame:
    """The `indicator` and `kind` of each entry. Both are null where it names nothing usable."""
    text = entries.str.strip_chars(" \t\"'<>").str.to_lowercase().str.replace_many(_DEFANGED)
    is_network = text.str.contains(_NETWORK).fill_null(False)
    hosts = _hosts(text.set(is_network, None)).fill_null(_networks(text.set(~is_network, None)))
    numeric = hosts.str.contains(r"^[0-9.]+$|:").fill_null(False)
    found = pl.DataFrame(
        {
            "network": hosts.set(~hosts.str.contains("/", literal=True).fill_null(False), None),
            "address": short_addresses(hosts.set(~numeric, None)),
            "domain": _domains(hosts.set(numeric, None)),
        }
    )
    kind = pl.coalesce(pl.when(pl.col(k).is_not_null()).then(pl.lit(k)) for k in found.columns)
    found = found.select(indicator=pl.coalesce(found.columns), kind=kind)
    return found.select(pl.when(~pl.col("indicator").str.contains(_NOBODY)).then(pl.all()))


def _hosts(text: pl.Series) -> pl.Series:
    hosts = text.str.replace(_BEFORE_HOST, "").str.replace(_AFTER_HOST, "")
    if hosts.str.contains(":", literal=True).any():
        hosts = hosts.str.replace(_PORT, "${1}")
    return hosts.str.strip_suffix(".")


def _networks(text: pl.Series) -> pl.Series:
    """In CIDR form without host bits. A network of one address is that address."""
    plain = text.str.contains(rf"^{IPV4}/(?:[12]?[0-9]|3[01])$").fill_null(False)
    networks = map_distinct(text.set(plain, None), _network)
    if not plain.any():
        return networks
    parts = text.filter(plain).str.replace("/", ".", literal=True).str.split_exact(".", 4)
    *octets, prefix = parts.struct.unnest().cast(pl.Int64).get_columns()
    for place, octet in enumerate(octets):
        octets[place] = octet - octet % 2 ** (8 * place + 8 - prefix).clip(0, 8)
    written = pl.select(pl.format("{}.{}.{}.{}/{}", *octets, prefix)).to_series()
    return networks.clone().scatter(plain.arg_true(), written)


def _network(text: str) -> str | None:
    try:
        network = ip_network(text, strict=False)
    except ValueError:
        return None
    return str(network.network_address if network.num_addresses == 1 else network)


def _domains(hosts: pl.Series) -> pl.Series:
    foreign = hosts.str.len_bytes() != hosts.str.len_chars()
    if foreign.any():
        hosts = hosts.clone().scatter(
            foreign.arg_true(), map_distinct(hosts.filter(foreign), _idna)
        )
    sound = hosts.str.contains(_DOMAIN) & (hosts.str.len_bytes() <= _LONGEST_DOMAIN)
    return hosts.set(~sound.fill_null(False), None)


def _idna(name: str) -> str | None:
    """An international name as DNS carries it."""
    try:
        return name.encode("idna").decode() if len(name) <= _LONGEST_DOMAIN else None
    except UnicodeError:
        return None
