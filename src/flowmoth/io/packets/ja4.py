"""JA4, FoxIO's fingerprint of a TLS client's hello."""

from functools import lru_cache
from hashlib import sha256

import polars as pl

_VERSIONS = {"0304": "13", "0303": "12", "0302": "11", "0301": "10", "0300": "s3", "0002": "s2"}
_SERVER_NAME, _PROTOCOLS = "0000", "0010"


def fingerprints(offers: pl.Series, is_quic: pl.Series) -> pl.Series:
    """One for each offer. Null where that has no version, as the hello was not read whole.

    An offer is five lists between spaces: versions, ciphers, extensions, the first and last byte of
    the first application protocol, and signature algorithms. Each member is four hexadecimal digits
    and a comma. GREASE is left out already.
    """
    # Browsers shuffle their extensions. Once those are sorted, few offers differ.
    written = offers.unique()
    lists = written.str.split_exact(" ", 4).struct.unnest()
    extensions = lists["field_2"].str.split(",").list.sort().list.join(",")
    in_order = lists.with_columns(extensions).select(pl.concat_str(pl.all(), separator=" "))
    known = pl.Series(list(map(_fingerprint, in_order.to_series())), dtype=pl.String)
    prints = offers.replace_strict(written, known, return_dtype=pl.String)
    return ("q" + prints.str.slice(1)).zip_with(is_quic, prints) if is_quic.any() else prints


@lru_cache(maxsize=256)
def _fingerprint(offer: str) -> str | None:
    versions, ciphers, extensions, protocol, algorithms = (
        part.replace(",", " ").split() for part in offer.split(" ")
    )
    if not versions:
        return None
    others = ",".join(one for one in extensions if one not in (_SERVER_NAME, _PROTOCOLS))
    summary = (
        _VERSIONS.get(max(versions), "00"),
        "d" if _SERVER_NAME in extensions else "i",
        f"{min(len(ciphers), 99):02}{min(len(extensions), 99):02}",
        _protocol_mark(protocol[0]) if protocol else "00",
    )
    signed = f"{others}_{','.join(algorithms)}" if algorithms else others
    return f"t{''.join(summary)}_{_digest(','.join(sorted(ciphers)))}_{_digest(signed)}"


def _protocol_mark(digits: str) -> str:
    ends = bytes.fromhex(digits)
    return ends.decode() if ends.isalnum() else digits[0] + digits[-1]


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:12] if text else "0" * 12
