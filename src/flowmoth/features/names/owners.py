"""Who owns an address, by the providers' ranges among MISP's warning lists."""

from functools import cache

import polars as pl

from flowmoth.core.addresses import Networks, address_numbers
from flowmoth.features.names.known import providers, warning_list

_LISTS = {
    "cdn": ("akamai", "cloudflare", "fastly", "github", "zscaler"),
    "cloud": ("amazon-aws", "microsoft-azure", "google-gcp"),
}


def owners_of(addresses: pl.Series) -> pl.Series:
    """For each address, the first kind of provider in `_LISTS` that has it, or null."""
    distinct = addresses.unique()
    numbers = address_numbers(distinct)
    kinds = (pl.when(_ranges(kind).holds(numbers)).then(pl.lit(kind)) for kind in _LISTS)
    owners = distinct.to_frame().with_columns(owner=pl.coalesce(kinds))["owner"]
    return addresses.replace_strict(distinct, owners, default=None, return_dtype=pl.String)


@cache
def address_services() -> list[str]:
    """Sites that tell a visitor its own public address."""
    return warning_list("whats-my-ip", "findip-host")


@cache
def _ranges(kind: str) -> Networks:
    unlisted = providers()["own_ranges"] if kind == "cdn" else []
    return Networks([*warning_list(*_LISTS[kind]), *unlisted])
