"""Well-known destinations, from the installed MISP warning lists and `providers.toml`."""

import json
import re
import tomllib
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import polars as pl

from flowmoth.core.addresses import Networks


def warning_list(*names: str) -> list[str]:
    """The entries of these lists. Importing their package would cost more than reading them."""
    package = find_spec("pymispwarninglists")
    assert package is not None
    folder = Path(str(package.origin)).with_name("data") / "misp-warninglists" / "lists"
    lists = (json.loads((folder / name / "list.json").read_bytes())["list"] for name in names)
    return [entry for entries in lists for entry in entries]


@cache
def providers() -> dict[str, list[str]]:
    return tomllib.loads(Path(__file__).with_name("providers.toml").read_text("utf-8"))


@cache
def well_known_domains() -> frozenset[str]:
    return vendor_names() | set(warning_list("tranco10k"))


@cache
def vendor_names() -> frozenset[str]:
    """The names that Microsoft and Google publish as theirs."""
    lists = ("microsoft", "microsoft-office365", "google")
    return frozenset(entry.strip(".") for entry in warning_list(*lists))


@cache
def providers_own() -> re.Pattern[str]:
    return re.compile("|".join(providers()["own"]))


@cache
def well_known_hosts() -> frozenset[str]:
    return frozenset(warning_list("cisco_top20k"))


@cache
def shared_suffixes() -> frozenset[str]:
    """Domains under which anyone can get a name. A * stands for any one label."""
    sites = (entry for entry in warning_list("lots-project") if entry.startswith("."))
    return dynamic_suffixes() | {entry.strip(".") for entry in sites} | set(providers()["shared"])


@cache
def dynamic_suffixes() -> frozenset[str]:
    listed = (*warning_list("dynamic-dns"), *providers()["dynamic"])
    return frozenset(entry.strip(".") for entry in listed)


def popular_among(domains: pl.Series) -> pl.Series:
    """Those that are in Tranco's top million."""
    return _top_million().filter(_top_million().is_in(domains.implode()))


@cache
def _top_million() -> pl.Series:
    return pl.Series(warning_list("tranco"), dtype=pl.String)


@cache
def vendor_networks() -> Networks:
    """Ranges that hold only their owner's services. A cloud's range holds anyone's."""
    return Networks(warning_list("apple", "microsoft-office365-ip"))


@cache
def proxy_services() -> Networks:
    return Networks(warning_list("zscaler"))


@cache
def cloudflare() -> Networks:
    """Where browsers' DNS over HTTPS goes by default, at addresses that resolver lists lack."""
    return Networks(warning_list("cloudflare"))


@cache
def public_resolvers() -> Networks:
    return Networks(warning_list("public-dns-v4", "public-dns-v6"))
