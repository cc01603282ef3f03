"""The paper's rule generation: k-means twice, the elbow rule, and a rule for each cluster."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
from sklearn.cluster import KMeans
from threadpoolctl import ThreadpoolController

from flowmoth.fuzzy.inputs import CategoryInput, Input, NumberInput
from flowmoth.fuzzy.rules import About, Condition, Linear, OneOf, Rule

MOST_SUBSETS, MOST_RULES_PER_SUBSET = 15, 10
ELBOW_RATIO = 0.8
_MAX_CLUSTERED_ROWS, _MAX_CLUSTERED_CATEGORIES = 5000, 20
_MISMATCH, _LEAST_CATEGORY_SHARE = 0.1, 0.1
_THREAD_POOLS = ThreadpoolController()


def elbow(cost: Callable[[int], float], most: int) -> int:
    """The smallest k >= 2 after which the cost falls nearly as fast as it did before k.

    With PI(k) = cost(k - 1) - cost(k), that is the first k with PI(k + 1) >= 0.8 PI(k).
    """
    for k in range(2, most):
        if cost(k) - cost(k + 1) >= ELBOW_RATIO * (cost(k - 1) - cost(k)):
            return k
    return most


def find_clusters(
    points: np.ndarray, n_clusters: int | None, rng: np.random.Generator
) -> list[np.ndarray]:
    """The positions of each cluster's points (rows, inputs), which are on the unit scale.

    With no number given, the elbow picks the dense subsets and then the clusters inside each.
    There are never more clusters than distinct points.
    """
    rows = rng.permutation(len(points))[:_MAX_CLUSTERED_ROWS]
    if n_clusters is not None:
        return _Clusterings(points, rows, rng).groups(n_clusters)
    subsets = _Clusterings(points, rows, rng).at_elbow(MOST_SUBSETS)
    return [
        cluster
        for subset in subsets
        for cluster in _Clusterings(points, subset, rng).at_elbow(MOST_RULES_PER_SUBSET)
    ]


class _Clusterings:
    """k-means of some rows, for each k that is asked for."""

    def __init__(self, points: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> None:
        self._rows, self._seed = rows, int(rng.integers(2**31))
        # Points closer than this are one to k-means, which would then find too few clusters.
        self._points, self._point_of_row, self._copies = np.unique(
            points[rows].round(5), axis=0, return_inverse=True, return_counts=True
        )
        self._fit = cache(self._run)

    def _run(self, k: int) -> KMeans:
        # Threads would add up the centres in an order that varies.
        with _THREAD_POOLS.limit(limits=1):
            kmeans = KMeans(k, n_init=3, random_state=self._seed)
            return kmeans.fit(self._points, sample_weight=self._copies)

    def cost(self, k: int) -> float:
        """The summed distance to the nearest centre, which is what the paper's "SSE" fits."""
        return self._copies @ self._fit(k).transform(self._points).min(axis=1)

    def groups(self, k: int) -> list[np.ndarray]:
        labels = self._fit(min(k, len(self._points))).labels_[self._point_of_row]
        return [self._rows[labels == label] for label in np.unique(labels)]

    def at_elbow(self, most: int) -> list[np.ndarray]:
        # A plane needs more points than it has coefficients.
        most = min(most, max(1, len(self._points) // (self._points.shape[1] + 2)))
        return self.groups(elbow(self.cost, most))


def plane_rules(
    inputs: Sequence[Input],
    rows: np.ndarray,
    targets: np.ndarray,
    n_rules: int | None,
    rng: np.random.Generator,
) -> tuple[Rule, ...]:
    """A rule for each cluster, concluding its least-squares plane.

    `rows` is (rows, inputs), with raw numbers and category codes.
    """
    clusters = find_clusters(_unit_points(inputs, rows), n_rules, rng)
    return tuple(
        Rule(f"rule {number}", _premise(inputs, rows[own]), _plane(inputs, rows[own], targets[own]))
        for number, own in enumerate(clusters, 1)
    )


def class_rules(
    inputs: Sequence[Input],
    rows: np.ndarray,
    classes: np.ndarray,
    names: Sequence[str],
    n_rules: int | None,
    rng: np.random.Generator,
) -> tuple[Rule, ...]:
    """A rule for each cluster within each class. `classes` holds places in `names`."""
    points, rules = _unit_points(inputs, rows), []
    counts = [None] * len(names) if n_rules is None else _share_out(n_rules, np.bincount(classes))
    for place, (name, count) in enumerate(zip(names, counts, strict=True)):
        members = np.flatnonzero(classes == place)
        for number, own in enumerate(find_clusters(points[members], count, rng), 1):
            rules.append(Rule(f"{name} {number}", _premise(inputs, rows[members[own]]), name))
    return tuple(rules)


def _share_out(n_rules: int, sizes: np.ndarray) -> list[int]:
    """Rules for each class: at least one, and more, slowly, for a larger class."""
    counts = np.ones(len(sizes), int)
    for _ in range(n_rules - len(sizes)):
        counts[np.argmax(sizes**0.2 / (counts + 0.5))] += 1
    return counts.tolist()


def _unit_points(inputs: Sequence[Input], rows: np.ndarray) -> np.ndarray:
    """A category gets a column for each of its commonest values, which are its first."""
    return np.column_stack(
        [
            spec.to_unit(column)
            if isinstance(spec, NumberInput)
            else (column[:, None] == np.arange(len(spec.categories))[:_MAX_CLUSTERED_CATEGORIES])
            / 2
            for spec, column in zip(inputs, rows.T, strict=True)
        ]
    )


def _premise(inputs: Sequence[Input], rows: np.ndarray) -> tuple[Condition, ...]:
    conditions = (
        _triangle(spec, column) if isinstance(spec, NumberInput) else _usual_values(spec, column)
        for spec, column in zip(inputs, rows.T, strict=True)
    )
    return tuple(filter(None, conditions))


def _triangle(spec: NumberInput, values: np.ndarray) -> About:
    low, high = np.clip([values.min(), values.max()], *spec.range).tolist()
    middle = np.clip(spec.from_unit(spec.to_unit([low, high]).mean()), low, high)
    return About(spec.name, (low, float(middle), high))


def _usual_values(spec: CategoryInput, codes: np.ndarray) -> OneOf | None:
    counts = np.bincount(codes[~np.isnan(codes)].astype(int), minlength=len(spec.categories))
    usual = np.flatnonzero(counts >= _LEAST_CATEGORY_SHARE * len(codes))
    if len(usual) in (0, len(spec.categories)):
        return None
    names = tuple(spec.categories[code] for code in usual)
    return OneOf(spec.name, names, otherwise=_MISMATCH, if_missing=_MISMATCH)


def _plane(inputs: Sequence[Input], rows: np.ndarray, targets: np.ndarray) -> Linear:
    """About the cluster's mean, so that a direction without spread gets no slope."""
    numbers = {at: spec for at, spec in enumerate(inputs) if isinstance(spec, NumberInput)}
    rows = rows[:, list(numbers)]
    spans = np.array([spec.range[1] - spec.range[0] for spec in numbers.values()])
    middle, level = rows.mean(axis=0), targets.mean()
    slopes = np.linalg.lstsq((rows - middle) / spans, targets - level, rcond=1e-9)[0] / spans
    names = [spec.name for spec in numbers.values()]
    return Linear(float(level - slopes @ middle), dict(zip(names, slopes.tolist(), strict=True)))
