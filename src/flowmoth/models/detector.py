"""A fitted detector: what it needs, how it scores, where its threshold lies, how it was made."""

import os
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from flowmoth.core.schema import NORMAL, REASON_SCHEMA, UNKNOWN, Batch, FeatureSpec
from flowmoth.core.splits import row_fingerprints
from flowmoth.errors import InputError
from flowmoth.models.calibration import Calibration, check_false_alarm_rate
from flowmoth.models.model_file import Model, load_model, save_model
from flowmoth.models.scorers.protocol import Rows, Scores

_ROWS_AT_ONCE = 65_536


@dataclass(frozen=True, repr=False, eq=False)
class Detector(Model):
    """A trained model. Make one with `flowmoth.train` or `Detector.load`; it never changes.

    Methods that take `features` take a Polars frame with the model's features as columns, such
    as `flowmoth.read(path).features`.
    """

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Detector":
        """Open a model file. It is checked first, and nothing in it is run."""
        return cls(**vars(load_model(path)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one model file. If that fails, a file already there is left intact."""
        save_model(self, path)

    def __repr__(self) -> str:
        scorers = " + ".join(m.scorer.name for m in self.fusion.members if m.weight > 0)
        return f"<Detector: {scorers}, {len(self.spec.features)} {self.spec.kind} features>"

    @property
    def spec(self) -> FeatureSpec:
        return self.encoder.spec

    @property
    def is_baseline(self) -> bool:
        """Whether it was trained without attacks, and so flags what is unusual."""
        return len(self.families) == 1

    def scores(self, features: pl.DataFrame, n_jobs: int | None = None) -> np.ndarray:
        """Each row's score, higher for a likelier attack."""
        return self.verdicts(features, n_jobs)["score"].to_numpy()

    def verdicts(
        self, features: pl.DataFrame, n_jobs: int | None = None, *, reasons: bool = False
    ) -> pl.DataFrame:
        """`alert`, `family`, `score` and `p_value` for each row, and on request `reasons`."""
        matched = self._matched(features)
        pieces = matched.iter_slices(_ROWS_AT_ONCE) if matched.height else [matched]
        return pl.concat(self._verdicts(piece, n_jobs, reasons) for piece in pieces)

    def explain(self, features: pl.DataFrame, n_jobs: int | None = None) -> pl.DataFrame:
        """The reasons for each row's score, alert or not, one a line."""
        rows = Rows.encode(self._matched(features), self.encoder)
        return self._explain(rows, self.fusion.answers(rows, n_jobs))

    def _matched(self, features: pl.DataFrame) -> pl.DataFrame:
        if not isinstance(features, pl.DataFrame):
            raise InputError("give a Polars frame, such as `flowmoth.read(data).features`")
        columns = self.spec.match(features.columns)
        try:
            return pl.DataFrame(
                features[columns[f.name]]
                .cast(pl.String if f.kind == "category" else pl.Float64)
                .alias(f.name)
                for f in self.spec.features
            )
        except pl.exceptions.InvalidOperationError as error:
            raise InputError(str(error).splitlines()[0]) from error

    def _verdicts(self, frame: pl.DataFrame, n_jobs: int | None, reasons: bool) -> pl.DataFrame:
        rows = Rows.encode(frame, self.encoder)
        answers = self.fusion.answers(rows, n_jobs)
        score = self.fusion.total(answers)
        alert = score > self.calibration.threshold
        verdicts = pl.DataFrame(
            {
                "alert": alert,
                "family": self._family_names(answers, alert),
                "score": score,
                "p_value": self.calibration.p_values(score),
            }
        )
        if not reasons:
            return verdicts
        alerts = np.flatnonzero(alert)
        found = self._explain(rows.take(alerts), [scores.take(alerts) for scores in answers])
        lists = found.group_by("index", maintain_order=True).agg(
            reasons=pl.struct(pl.exclude("index"))
        )
        position = pl.Series(np.cumsum(alert) - 1).set(pl.Series(~alert), None)
        return verdicts.with_columns(lists["reasons"].gather(position))

    def _explain(self, rows: Rows, answers: list[Scores]) -> pl.DataFrame:
        return self.fusion.explain(rows, answers) if len(rows) else REASON_SCHEMA.to_frame()

    def _family_names(self, answers: list[Scores], alert: np.ndarray) -> pl.Series:
        support = self.fusion.family_support(answers)
        # The first column wins exactly when no family has any support.
        best = np.column_stack([np.zeros(len(alert)), support]).argmax(axis=1)
        return pl.Series([NORMAL, UNKNOWN, *self.families[1:]]).gather((best + 1) * alert)

    def normal_range(self, feature: str) -> tuple[float, float]:
        """The 1st and 99th percentile of a number among the normal training rows."""
        position = self.spec.names.index(feature)
        return float(self.profile.low[position]), float(self.profile.high[position])

    def count_training_rows(self, batch: Batch) -> int:
        """How many of these rows equal a row that training used."""
        return int(
            np.isin(row_fingerprints(self._matched(batch.features)), self.fingerprints).sum()
        )

    def recalibrated(
        self,
        features: pl.DataFrame,
        false_alarm_rate: float | None = None,
        n_jobs: int | None = None,
    ) -> "Detector":
        """The same scorers with the threshold set on these normal rows."""
        rate = check_false_alarm_rate(false_alarm_rate)
        calibration = Calibration.fit(self.scores(features, n_jobs), rate)
        return replace(self, calibration=calibration)

    def describe(self) -> dict[str, Any]:
        """Everything that `inspect` shows, as JSON values."""
        return {
            "kind": "baseline" if self.is_baseline else "labelled",
            "input": self.spec.kind,
            "families": list(self.families[1:]),
            "features": [
                asdict(feature) | self._describe_normal(position)
                for position, feature in enumerate(self.spec.features)
            ],
            "calibration": {
                "rows": len(self.calibration.scores),
                "threshold": self.calibration.threshold,
                "false_alarm_rate": self.calibration.false_alarm_rate,
            },
            "provenance": self.provenance,
            "scorers": [
                {"name": member.scorer.name, "weight": member.weight, **member.scorer.describe()}
                for member in self.fusion.members
            ],
        }

    def _describe_normal(self, position: int) -> dict[str, Any]:
        raw = self.profile.to_array()[:, position].tolist()
        low, typical, high = (None if np.isnan(value) else value for value in raw)
        if categories := self.encoder.categories.get(self.spec.names[position]):
            low, typical, high = None, categories[int(raw[1])], None
        return {"normal_low": low, "normal_typical": typical, "normal_high": high}


def as_detector(model: "Detector | str | os.PathLike[str]") -> Detector:
    if not isinstance(model, Detector | str | os.PathLike):
        raise InputError(f"the model must be a Detector or the path of a model file, not {model!r}")
    return model if isinstance(model, Detector) else Detector.load(model)
