"""JA4, FoxIO's fingerprint of a TLS client's hello."""

from functools import lru_cache
from hashlib import sha256

import polars as pl

OFFER = ("versions", "ciphers", "extensions", "protocol", "algorithms")
"""What a hello offers, without GREASE: lists of four hexadecimal digits, each with a comma.

`protocol` has just the first and the last byte of the first application protocol.
"""
_VERSIONS = {"0304": "13", "0303": "12", "0302": "11", "0301": "10", "0300": "s3", "0002": "s2"}
_SERVER_NAME, _PROTOCOLS = "0000", "0010"


def fingerprints(offers: pl.DataFrame, is_quic: pl.Series) -> pl.Series:
    """One for each row of OFFER. Null where it has no `versions`, as it was not read whole."""
    # Browsers shuffle their extensions. Once those are sorted, few offers differ.
    orders = offers["extensions"].drop_nulls().unique()
    in_order = orders.str.split(",").list.sort().list.join(",")
    extensions = pl.col("extensions").replace(orders, in_order) if len(orders) else "extensions"
    whole = offers.with_columns(extensions).select(
        pl.concat_str(is_quic, pl.col(OFFER).fill_null(""), separator=" ")
    )
    texts = whole.to_series()
    distinct = texts.unique()
    known = pl.Series([_fingerprint(text) for text in distinct], dtype=pl.String)
    return texts.replace_strict(distinct, known, return_dtype=pl.String)


@lru_cache(maxsize=256)
def _fingerprint(offer: str) -> str | None:
    is_quic, versions, ciphers, extensions, protocol, algorithms = (
        part.replace(",", " ").split() for part in offer.split(" ")
    )
    if not versions:
        return None
    others = ",".join(one for one in extensions if one not in (_SERVER_NAME, _PROTOCOLS))
    summary = (
        "q" if is_quic == ["true"] else "t",
        _VERSIONS.get(max(versions), "00"),
        "d" if _SERVER_NAME in extensions else "i",
        f"{min(len(ciphers), 99):02}{min(len(extensions), 99):02}",
        _protocol_mark(protocol[0]) if protocol else "00",
    )
    signed = f"{others}_{','.join(algorithms)}" if algorithms else others
    return f"{''.join(summary)}_{_digest(','.join(sorted(ciphers)))}_{_digest(signed)}"


def _protocol_mark(digits: str) -> str:
    ends = bytes.fromhex(digits)
    return ends.decode() if ends.isalnum() else digits[0] + digits[-1]


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:12] if text else "0" * 12
