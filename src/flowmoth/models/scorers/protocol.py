"""What a scorer is given, and what it must answer."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import polars as pl

from flowmoth.core.schema import REASON_SCHEMA
from flowmoth.errors import ModelError
from flowmoth.features.encoding import Encoder
from flowmoth.models.scorers.reference import Reference


@dataclass(frozen=True)
class Rows:
    """The same rows in the three forms that scorers use."""

    frame: pl.DataFrame
    values: np.ndarray
    """Raw numbers (NaN where missing) and category codes; float64, shape (rows, features)."""
    encoded: np.ndarray
    """Scaled and filled; float32, shape (rows, features)."""

    @staticmethod
    def encode(frame: pl.DataFrame, encoder: Encoder) -> "Rows":
        values = encoder.values(frame)
        return Rows(frame, values, encoder.scale(values))

    @staticmethod
    def without_frame(values: np.ndarray, encoded: np.ndarray) -> "Rows":
        """For a model that keeps training rows. Only rules read the frame, and they keep none."""
        return Rows(pl.DataFrame(), values, encoded)

    def __len__(self) -> int:
        return len(self.encoded)

    def take(self, positions: np.ndarray) -> "Rows":
        return Rows(self.frame[positions], self.values[positions], self.encoded[positions])


@dataclass(frozen=True)
class TrainingRows:
    """Labelled rows for fitting a scorer."""

    encoder: Encoder
    families: tuple[str, ...]
    """The name of each class. Class 0 is normal."""
    fit: Rows
    fit_classes: np.ndarray
    validation: Rows
    """Rows that no search may see. A small table can leave this empty, or without some class."""
    validation_classes: np.ndarray
    false_alarm_rate: float

    def split(self, fit: np.ndarray, validation: np.ndarray) -> "TrainingRows":
        """The rows that fit, divided anew."""
        return replace(
            self,
            fit=self.fit.take(fit),
            fit_classes=self.fit_classes[fit],
            validation=self.fit.take(validation),
            validation_classes=self.fit_classes[validation],
        )


@dataclass(frozen=True)
class Scores:
    """A scorer's answer for some rows."""

    score: np.ndarray
    """Finite, and higher for a likelier attack; shape (rows,)."""
    evidence: dict[str, np.ndarray] = field(default_factory=dict)
    """What the scorer should not have to work out again, one entry for each row."""

    def take(self, positions: np.ndarray) -> "Scores":
        evidence = {name: array[positions] for name, array in self.evidence.items()}
        return Scores(self.score[positions], evidence)


@dataclass(frozen=True)
class ScorerState:
    """A scorer as the model file holds it: JSON values and plain arrays."""

    settings: dict[str, Any]
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    def number(self, name: str, low: float = -1e300, high: float = 1e300) -> float:
        """A stored setting, if it is a number within these bounds."""
        found = self.settings.get(name)
        if not isinstance(found, int | float) or not low <= found <= high:
            raise ModelError(f"its setting '{name}' is missing or out of range")
        return float(found)

    def array(self, name: str, dtype: type, shape: tuple[int | None, ...]) -> np.ndarray:
        """A stored array, if it has this type and shape. None allows any length."""
        found = self.arrays.get(name)
        if (
            found is None
            or found.dtype != dtype
            or found.ndim != len(shape)
            or any(want not in (None, have) for want, have in zip(shape, found.shape, strict=True))
        ):
            raise ModelError(f"its array '{name}' is missing or has the wrong shape or type")
        return found

    def amounts(self, name: str, dtype: type, shape: tuple[int | None, ...]) -> np.ndarray:
        """As `array`, for numbers that go into a score: no sum of them can overflow."""
        found = self.array(name, dtype, shape)
        if not (np.abs(found) < 1e12).all():
            raise ModelError(f"its array '{name}' holds a number that is out of range")
        return found

    def raw_rows(self, name: str, encoder: Encoder, rows: int | None = None) -> np.ndarray:
        """Stored raw rows, if every category code in them is one that the encoder has."""
        values = self.array(name, np.float64, (rows, len(encoder.spec.features)))
        for position in np.flatnonzero(encoder.categorical):
            known = np.arange(len(encoder.categories[encoder.spec.names[position]]))
            if not np.isin(values[:, position], known).all():
                raise ModelError(
                    f"its array '{name}' holds a category that the model does not list"
                )
        return values


class Scorer(Protocol):
    """Scores rows, names their families, and says what its scores rest on."""

    name: ClassVar[str]

    def score(self, rows: Rows, n_jobs: int | None) -> Scores: ...

    def family_shares(self, rows: Rows, scores: Scores, n_jobs: int | None) -> np.ndarray:
        """Were each row an attack, the support for each attack family (classes 1 and up).

        A row of zeros means that no known attack is near.
        """
        ...

    @property
    def references(self) -> tuple[Reference, ...]:
        """The training rows that it keeps, if any: the normal rows, then the attack rows."""
        return ()

    def gains(self, rows: Rows, others: np.ndarray) -> np.ndarray:
        """About how far each score would fall if one feature took its value in `others`.

        Those are encoded rows that are plainly normal, one for each row.
        """
        return np.zeros(others.shape)

    def explain(self, rows: Rows, scores: Scores) -> pl.DataFrame:
        """Reasons in its own words, such as rules, in `REASON_SCHEMA`."""
        return REASON_SCHEMA.to_frame()

    def describe(self, threshold: float) -> dict[str, Any]:
        """What `inspect` shows, as JSON values. `threshold` is the model's."""
        ...

    def to_state(self) -> ScorerState: ...

    @classmethod
    def from_state(cls, state: ScorerState, encoder: Encoder, families: tuple[str, ...]) -> Self:
        """Rebuild the scorer. The state is untrusted: check all that a kernel will index by."""
        ...
