"""What an experiment is given, and the tables and figures that it gives back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from flowmoth.core.parallel import map_runs
from flowmoth.core.tally import Progress, no_progress
from flowmoth.papers.datasets import DataFile, DataFolder

Scale = Literal["full", "quick", "tiny"]
"""The paper's sizes and run counts; about two minutes for everything; a check that it runs."""

Item = TypeVar("Item")
Value = TypeVar("Value")


@dataclass(frozen=True)
class Spread:
    """A mean over runs and the standard deviation between them."""

    mean: float
    deviation: float

    @classmethod
    def of(cls, values: ArrayLike) -> "Spread":
        runs = np.asarray(values, dtype=float)
        return cls(float(runs.mean()), float(runs.std(ddof=1)) if runs.size > 1 else 0.0)


Cell = str | int | float | Spread | None
"""None stands for a value that does not exist, such as one that the paper does not give."""


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    """Distinct headings."""
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    number_format: str = ".4f"
    """How the text forms show floats. JSON has them whole."""
    column_formats: Mapping[str, str] = field(default_factory=dict)
    """For columns that need another format."""


@dataclass(frozen=True)
class Series:
    label: str
    x: ArrayLike
    """Numbers, or names for bars."""
    y: ArrayLike
    style: Literal["line", "dashed", "points", "bars"] = "line"


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    log_y: bool = False


@dataclass(frozen=True)
class Surface:
    """Heights z of shape (len(y), len(x)), drawn from above. NaN leaves a gap."""

    title: str
    x: ArrayLike
    y: ArrayLike
    z: ArrayLike


@dataclass(frozen=True)
class Figure:
    """Panels in a grid. A label keeps its colour across panels, and surfaces share one scale."""

    name: str
    """The file's name without its ending, distinct among all experiments."""
    title: str
    panels: Sequence[Chart | Surface]
    columns: int = 2


@dataclass(frozen=True)
class Result:
    tables: Sequence[Table]
    figures: Sequence[Figure] = ()


@dataclass(frozen=True)
class Settings:
    scale: Scale = "full"
    data: DataFolder = field(default_factory=DataFolder)
    seed: int = 0
    n_jobs: int | None = None
    progress: Progress = no_progress
    """Takes the share of this one experiment that is done."""

    def pick(self, full: Value, quick: Value, tiny: Value) -> Value:
        """The value for the scale in use."""
        return {"full": full, "quick": quick, "tiny": tiny}[self.scale]

    def seeds(self, count: int) -> list[int]:
        """A seed for each run. The first ones do not depend on the count."""
        return np.random.SeedSequence(self.seed).generate_state(count).tolist()

    def map(
        self,
        function: Callable[[Item], Value],
        items: Iterable[Item],
        stage: str,
        span: tuple[float, float] = (0.0, 1.0),
    ) -> list[Value]:
        """Do independent runs through `map_runs`, and move the progress across `span`."""
        pending, results = list(items), []
        self.progress(stage, span[0])
        for result in map_runs(function, pending, self.n_jobs):
            results.append(result)
            self.progress(stage, span[0] + (span[1] - span[0]) * len(results) / len(pending))
        return results


@dataclass(frozen=True)
class Experiment:
    name: str
    """What `flowmoth reproduce` calls it."""
    title: str
    run: Callable[[Settings], Result]
    needs: Sequence[DataFile] = ()
    needs_all: bool = True
    """False when it can run on whichever of `needs` are present."""
