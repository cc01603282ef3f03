"""The loss by which one run judges its candidates, on inner folds of the rows that it may see."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from flowmoth.core.sampling import proportional_sample
from flowmoth.core.splits import deal_folds
from flowmoth.selection.objectives import MaskObjective, WeightObjective
from flowmoth.selection.study.classifiers import CLASSIFIERS, Choice
from flowmoth.selection.study.rows import Rows
from flowmoth.selection.study.settings import Settings

INNER_FOLDS = 3


class Validation:
    """Every method of a run gets the same rows and folds, which pairs their results."""

    def __init__(self, visible: Rows, settings: Settings, rng: np.random.Generator) -> None:
        rows = visible.take(proportional_sample(visible.classes, settings.search_rows, rng))
        self._rows = rows
        self._settings = settings
        self.varying = np.ptp(rows.values, axis=0) > 0
        # A sample that lies in one group can only be judged row by row.
        self._folds = deal_folds(rows.classes, INNER_FOLDS, rng, rows.ties) or deal_folds(
            rows.classes, INNER_FOLDS, rng
        )
        self._known: dict[tuple[bytes, tuple[int, ...]], float] = {}
        if settings.classifier == "knn":
            self._votes = self._vote_loss(MaskObjective, size_penalty=settings.size_penalty)
            self._judge = self._by_votes
        else:
            kind = CLASSIFIERS[settings.classifier]
            self._models = [kind(rows.take(reference), settings) for reference, _ in self._folds]
            sizes = np.bincount(rows.classes)[rows.classes]
            costs = 1 / sizes if settings.balanced else np.ones(len(sizes))
            self._costs = costs / costs.sum()
            self._judge = self._by_predictions

    def losses(self, choices: Sequence[Choice], cutoffs: np.ndarray) -> np.ndarray:
        """The loss of each subset. One above its cutoff may come back as infinity, and sooner."""
        keys = [(np.packbits(choice.weights > 0).tobytes(), choice.levels) for choice in choices]
        losses = np.array([self._known.get(key, np.nan) for key in keys])
        new = np.flatnonzero(np.isnan(losses)).tolist()
        if new:
            losses[new] = self._judge([choices[place] for place in new], cutoffs[new])
        self._known |= {keys[place]: losses[place] for place in new if np.isfinite(losses[place])}
        return losses

    def weight_loss(self) -> WeightObjective:
        return self._vote_loss(WeightObjective)

    def _vote_loss(self, kind: type[WeightObjective], **more: Any) -> WeightObjective:
        return kind(
            self._rows.values,
            self._rows.classes,
            self._folds,
            categorical=self._rows.categorical,
            n_neighbors=self._settings.n_neighbors,
            balanced=self._settings.balanced,
            loss="brier",  # Smoother than the error rate, so fewer candidates tie or win by luck.
            **more,
        )

    def _by_votes(self, choices: Sequence[Choice], cutoffs: np.ndarray) -> np.ndarray:
        return self._votes([choice.weights for choice in choices], cutoffs)

    def _by_predictions(self, choices: Sequence[Choice], cutoffs: np.ndarray) -> np.ndarray:
        return np.array(list(map(self._error, choices, cutoffs)))

    def _error(self, choice: Choice, cutoff: float) -> float:
        loss = self._settings.size_penalty * float(np.mean(choice.weights > 0))
        for model, (_, asked) in zip(self._models, self._folds, strict=True):
            if loss > cutoff:
                return np.inf
            wrong = model.predict(self._rows.values[asked], choice) != self._rows.classes[asked]
            loss += float(self._costs[asked][wrong].sum())
        return loss
