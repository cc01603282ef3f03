"""The loss by which candidates are judged, on inner folds of the rows that may be seen."""

import math
from collections.abc import Callable

import numpy as np

from flowmoth.core.sampling import proportional_sample
from flowmoth.core.splits import deal_folds
from flowmoth.selection.front import Front
from flowmoth.selection.objectives import WeightObjective
from flowmoth.selection.study.classifiers import CLASSIFIERS, LEVEL_BITS, Choice
from flowmoth.selection.study.rows import Rows
from flowmoth.selection.study.settings import Settings

INNER_FOLDS = 3
_MOST_DEALS = 3
_BIT_VALUES = 2 ** np.arange(LEVEL_BITS)[::-1]


class Validation:
    """Every method of a run gets the same rows and folds, which pairs their results.

    A mask has a bit for each feature that varies in these rows, and then each parameter's level
    in Gray code, whose steps are one flip.
    """

    def __init__(
        self, visible: Rows, settings: Settings, rng: np.random.Generator, final: bool = False
    ) -> None:
        """A `final` has more rows than a search or, on a small table, deals them several times."""
        wanted = settings.final_rows if final else settings.search_rows
        self.rows = rows = visible.take(proportional_sample(visible.classes, wanted, rng))
        self._settings = settings
        varying = np.ptp(rows.values, axis=0) > 0
        self.varying = varying if varying.any() else ~varying
        deals = min(wanted // len(rows.classes), _MOST_DEALS) if final else 1
        self._folds = [
            fold
            for _ in range(deals)
            # A sample that lies in one group can only be judged row by row.
            for fold in deal_folds(rows.classes, INNER_FOLDS, rng, rows.ties)
            or deal_folds(rows.classes, INNER_FOLDS, rng)
        ]
        self._known: dict[bytes, float] = {}
        if settings.classifier == "knn":
            self._votes = self.weight_loss()
        else:
            kind = CLASSIFIERS[settings.classifier]
            self._models = [kind(rows.take(reference), settings) for reference, _ in self._folds]
            sizes = np.bincount(rows.classes)[rows.classes]
            costs = 1 / sizes if settings.balanced else np.ones(len(sizes))
            self._costs = costs / costs.sum() / deals

    def front(self, checked: Callable[[], None] | None = None) -> Front:
        """An empty front that judges on these rows, and calls `checked` before each step."""

        def losses(masks: np.ndarray, cutoffs: np.ndarray) -> np.ndarray:
            if checked is not None:
                checked()
            return self._losses(masks, cutoffs)

        return Front(losses, int(self.varying.sum()), self._settings.size_penalty)

    def mask(self, choice: Choice) -> np.ndarray:
        levels = np.array(choice.levels, int)
        gray = (levels ^ levels >> 1)[:, None] & _BIT_VALUES
        return np.append(choice.weights[self.varying], gray) > 0

    def choice(self, mask: np.ndarray) -> Choice:
        features, gray = np.split(mask, [self.varying.sum()])
        weights = np.zeros(len(self.varying))
        weights[self.varying] = features
        digits = np.cumsum(gray.reshape(-1, LEVEL_BITS), axis=1).astype(int) % 2
        return Choice(weights, tuple((digits @ _BIT_VALUES).tolist()))

    def weight_loss(self) -> WeightObjective:
        return WeightObjective(
            self.rows.values,
            self.rows.classes,
            self._folds,
            categorical=self.rows.categorical,
            n_neighbors=self._settings.n_neighbors,
            balanced=self._settings.balanced,
            loss="brier",  # Smoother than the error rate, so fewer candidates tie or win by luck.
        )

    def _losses(self, masks: np.ndarray, cutoffs: np.ndarray) -> np.ndarray:
        """One above its cutoff may come back as infinity, and sooner."""
        # Where candidates must recur, an exact loss that can be kept is cheaper than a cut one.
        if masks.shape[1] <= math.log2(self._settings.evaluations):
            cutoffs = np.full(len(masks), np.inf)
        keys = [np.packbits(mask > 0).tobytes() for mask in masks]
        losses = np.array([self._known.get(key, np.nan) for key in keys])
        new = np.flatnonzero(np.isnan(losses)).tolist()
        choices = [self.choice(masks[place]) for place in new]
        if self._settings.classifier != "knn":
            losses[new] = list(map(self._error, choices, cutoffs[new]))
        elif new:
            losses[new] = self._votes([choice.weights for choice in choices], cutoffs[new])
        self._known |= {keys[place]: losses[place] for place in new if np.isfinite(losses[place])}
        return losses

    def _error(self, choice: Choice, cutoff: float) -> float:
        loss = 0.0
        for model, (_, asked) in zip(self._models, self._folds, strict=True):
            if loss > cutoff or not choice.weights.any():
                return np.inf
            wrong = model.predict(self.rows.values[asked], choice) != self.rows.classes[asked]
            loss += float(self._costs[asked][wrong].sum())
        return loss
