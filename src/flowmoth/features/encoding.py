"""Rows as numbers on which a distance makes sense: one column for each source column."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from flowmoth.core.schema import FeatureSpec

Scaling = Literal["rank", "log", "blend", "minmax"]
"""Ranks resolve crowded values, and the signed log keeps wide gaps wide. `blend` is their mean."""

UNSEEN = -1
"""The code of a category that training never saw. It matches no training row."""

_RANK_KNOTS = 256
# Far beyond any difference between training rows, and safe to square and sum in float32.
_FARTHEST = 1e6


def _signed_log(values: np.ndarray) -> np.ndarray:
    return np.copysign(np.log1p(np.abs(values)), values)


@dataclass(frozen=True)
class NumberScale:
    """A rising, piecewise linear map of the training range onto 0 to 1.

    It runs on past both ends, because a value outside the training range is evidence.
    """

    knots: np.ndarray
    """Rising values, after the signed log when `logarithmic`."""
    positions: np.ndarray
    fill: float
    """The training median, which stands in for a missing value."""
    logarithmic: bool

    @classmethod
    def fit(cls, values: np.ndarray, scaling: Scaling) -> "NumberScale":
        finite = np.sort(values[np.isfinite(values)])
        if not len(finite):
            finite = np.zeros(1)
        fill = float(finite[len(finite) // 2])
        ordered = finite if scaling == "minmax" else _signed_log(finite)
        n_knots = _RANK_KNOTS if scaling in ("rank", "blend") else 2
        knots = np.unique(ordered[np.linspace(0, len(ordered) - 1, n_knots).astype(int)])
        ranks = np.searchsorted(ordered, knots, "left") + np.searchsorted(ordered, knots, "right")
        positions = (ranks - ranks[0]) / max(ranks[-1] - ranks[0], 1)
        if scaling == "blend" and len(knots) > 1:
            positions = (positions + (knots - knots[0]) / (knots[-1] - knots[0])) / 2
        return cls(knots, positions, fill, scaling != "minmax")

    def apply(self, values: np.ndarray) -> np.ndarray:
        points = np.where(np.isnan(values), self.fill, values)
        if self.logarithmic:
            points = _signed_log(points)
        low, high = self.knots[0], self.knots[-1]
        points = np.nan_to_num(points, posinf=high, neginf=low)
        span = max(high - low, 1.0) if self.logarithmic else (high - low) or 1.0
        beyond = np.clip((points - np.clip(points, low, high)) / span, -_FARTHEST, _FARTHEST)
        return np.interp(points, self.knots, self.positions) + beyond


@dataclass(frozen=True)
class Encoder:
    """Scales numbers and gives categories integer codes, from training rows alone."""

    spec: FeatureSpec
    scales: dict[str, NumberScale]
    categories: dict[str, tuple[str, ...]]
    """Each category's values, commonest first. A missing value is the empty text."""

    @classmethod
    def fit(cls, features: pl.DataFrame, spec: FeatureSpec, scaling: Scaling = "rank") -> "Encoder":
        scales, categories = {}, {}
        for feature in spec.features:
            column = features[feature.name]
            if feature.kind == "category":
                counts = column.fill_null("").rename("value").value_counts()
                ordered = counts.sort("count", "value", descending=[True, False])
                categories[feature.name] = tuple(ordered["value"])
            else:
                scales[feature.name] = NumberScale.fit(column.cast(pl.Float64).to_numpy(), scaling)
        return cls(spec, scales, categories)

    @property
    def categorical(self) -> np.ndarray:
        return self.spec.categorical

    def values(self, features: pl.DataFrame) -> np.ndarray:
        """Raw numbers (NaN where missing) and category codes, shape (rows, features)."""
        columns = []
        for name in self.spec.names:
            column = features[name]
            if name in self.categories:
                known = pl.Enum(self.categories[name])
                codes = column.fill_null("").cast(known, strict=False).to_physical()
                column = codes.cast(pl.Int64).fill_null(UNSEEN)
            columns.append(column.cast(pl.Float64).to_numpy())
        return np.stack(columns).T

    def scale(self, values: np.ndarray) -> np.ndarray:
        """The encoding of `values()`, as float32."""
        encoded = np.empty(values.shape, np.float32, order="F")
        for position, name in enumerate(self.spec.names):
            column = values[:, position]
            encoded[:, position] = (
                self.scales[name].apply(column) if name in self.scales else column
            )
        return np.ascontiguousarray(encoded)

    def transform(self, features: pl.DataFrame) -> np.ndarray:
        """Encode rows as float32, shape (rows, features)."""
        return self.scale(self.values(features))

    def gaps(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        """How far encoded rows lie apart in each feature. A mismatch of categories counts 1."""
        widest = np.where(self.categorical, 1, np.inf).astype(np.float32)
        return np.minimum(np.abs(left - right), widest)
