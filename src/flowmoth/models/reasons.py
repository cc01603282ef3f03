"""Wording reasons for many rows at once, in raw units."""

import math
from functools import lru_cache

import numpy as np
import polars as pl

from flowmoth.core.schema import REASON_SCHEMA
from flowmoth.features.encoding import UNSEEN, Encoder

_MOST_FEATURES = 3
_LEAST_SHARE = 0.05
# What a count counts is in its feature's name or description already.
_COUNTED = ("connections", "hosts", "ports", "sources", "packets", "calls")


def number_text(numbers: pl.Series) -> pl.Series:
    """Numbers as a person writes them: 1,380,000 or 0.0421, and `missing` for null or NaN."""
    distinct, places = np.unique(numbers.cast(pl.Float64).to_numpy(), return_inverse=True)
    return pl.Series(list(map(_number_text, distinct.tolist())), dtype=pl.String).gather(places)


@lru_cache(maxsize=2**16)
def _number_text(number: float) -> str:
    if math.isnan(number):
        return "missing"
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e15 else f"{number + 0.0:.4g}"


def _suffix(unit: str) -> str:
    return "%" if unit == "share" else f" {unit}" if unit and unit not in _COUNTED else ""


def value_text(
    encoder: Encoder, features: np.ndarray, values: np.ndarray, *, with_unit: bool = True
) -> pl.Series:
    """Each raw value or category code as text. `features` says which feature each belongs to."""
    spec, is_category = encoder.spec, encoder.categorical[features]
    is_share = np.array([f.unit == "share" for f in spec.features])[features]
    numbers = number_text(pl.Series(np.where(is_share, np.round(100 * values, 1), values)))
    suffixes = pl.Series([_suffix(f.unit) * with_unit for f in spec.features])
    numbers += suffixes.gather(features).set(pl.Series(np.isnan(values)), "")
    # Every feature's names in one list, each run led by a place for the code UNSEEN.
    names = [("", *encoder.categories.get(name, ())) for name in spec.names]
    starts = np.cumsum([0, *map(len, names)])[features]
    places = starts + np.where(is_category, values - UNSEEN, 0).astype(int)
    words = pl.Series([name or "empty" for own in names for name in own]).gather(places)
    return words.zip_with(pl.Series(is_category), numbers)


def leading_features(parts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, feature and share of each row's few largest parts, largest first.

    `parts` has shape (rows, features) and is not negative. A row of zeros gives nothing.
    """
    shares = parts / np.maximum(parts.sum(axis=1, keepdims=True), 1e-30)
    rows = np.arange(len(parts))
    leading = np.empty((len(parts), _MOST_FEATURES), int)
    leading_shares = np.empty(leading.shape)
    for rank in range(_MOST_FEATURES):
        leading[:, rank] = shares.argmax(axis=1)
        leading_shares[:, rank] = shares[rows, leading[:, rank]]
        shares[rows, leading[:, rank]] = 0
    kept = leading_shares >= _LEAST_SHARE
    kept[:, 0] = leading_shares[:, 0] > 0
    return np.nonzero(kept)[0], leading[kept], leading_shares[kept]


def reason_frame(
    scorer: str | pl.Series,
    rows: np.ndarray,
    texts: pl.Series,
    shares: np.ndarray,
    **details: pl.Series,
) -> pl.DataFrame:
    """Reasons in `REASON_SCHEMA`, with null for any detail that is not given."""
    given = pl.DataFrame({"index": rows, "text": texts, "share": shares, **details})
    absent = [name for name in REASON_SCHEMA if name not in (*given.columns, "scorer")]
    whole = given.with_columns(
        *(pl.lit(None).alias(name) for name in absent), scorer=pl.lit(scorer)
    )
    return whole.select(REASON_SCHEMA.names()).cast(REASON_SCHEMA).fill_nan(None)
