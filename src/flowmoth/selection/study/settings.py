"""What a study is asked to do, and how much work it does by default."""

from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from flowmoth.errors import FlowmothError
from flowmoth.features.encoding import Scaling
from flowmoth.optimize.registry import OPTIMIZER_NAMES

# One fit of an SVM costs as much as dozens of votes, and grows faster than its rows.
_EFFORT: dict[str, dict[str, Any]] = {
    "knn": {"runs": 20, "n_generations": 30, "max_rows": 10_000, "search_rows": 2_000},
    "svm": {"runs": 10, "n_generations": 10, "max_rows": 3_000, "search_rows": 600},
    "bayes": {"runs": 20, "n_generations": 30, "max_rows": 10_000, "search_rows": 2_000},
}
_LEAST = {
    "runs": 1,
    "n_generations": 1,
    "max_rows": 20,
    "search_rows": 20,
    "folds": 2,
    "population_size": 2,
    "n_neighbors": 1,
    "seed": 0,
    "max_features": 1,
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Everything besides the data on which the result depends."""

    classifier: str
    optimizers: tuple[str, ...] = ("pmfo",)
    """The first makes the selection. The others are compared with it."""
    runs: int
    """Seeded runs of each optimiser, which take the outer folds in turn."""
    folds: int = 5
    population_size: int = 20
    n_generations: int
    max_rows: int
    """Rows that the study uses. A larger table is sampled."""
    search_rows: int
    """Rows that one run draws from outside its outer fold."""
    n_neighbors: int = 10
    size_penalty: float = 0.01
    """Added to a subset's loss, times the share of the features that it keeps."""
    max_features: int | None = None
    """No method tries a larger subset."""
    balanced: bool = False
    """Whether each class counts the same, rather than each row."""
    scaling: Scaling = "rank"
    seed: int = 0

    @classmethod
    def of(cls, classifier: str = "knn", **given: Any) -> "Settings":
        """Settings from what the user gave. None stands for the default."""
        _check_choice("classifier", classifier, tuple(_EFFORT))
        chosen = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in given.items()
            if value is not None
        }
        return cls(classifier=classifier, **_EFFORT[classifier] | chosen)

    def __post_init__(self) -> None:
        for name, least in _LEAST.items():
            value = getattr(self, name)
            if name == "max_features" and value is None:
                continue
            if not isinstance(value, int) or value < least:
                raise FlowmothError(f"{name} must be a whole number from {least}, not {value!r}")
        if not 0 <= self.size_penalty <= 1:
            raise FlowmothError(f"size_penalty must be from 0 to 1, not {self.size_penalty!r}")
        for name in self.optimizers or [""]:
            _check_choice("optimizer", name, OPTIMIZER_NAMES)
        _check_choice("scaling", self.scaling, get_args(Scaling))

    @property
    def compared(self) -> list[str]:
        """The optimisers to run. Random search is always one of them."""
        return list(dict.fromkeys([*self.optimizers, "random"]))

    @property
    def final_rows(self) -> int:
        """Rows on which the runs' subsets are compared with each other."""
        return self.search_rows * (2 if self.classifier == "svm" else 4)

    @property
    def evaluations(self) -> int:
        """The budget of one search."""
        return self.population_size * self.n_generations


def _check_choice(what: str, name: str, choices: tuple[str, ...]) -> None:
    if name not in choices:
        raise FlowmothError(f"unknown {what} {name!r}; choose from {', '.join(choices)}")
