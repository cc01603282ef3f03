"""The searches of the PMFO paper's Table 3, beside NiaPy's MFO over scikit-learn or cKDTree.

4,000 rows are scored against 4,000 with k = 10, 30 x 50 times, on every core. flowmoth's side is
the whole `fit` of the public estimator, with one run. Accuracy is that of one KNN under each side's
result, on 20,000 rows that neither search saw. The mask search has standardised rows, and its peer
is whichever of scikit-learn and cKDTree is faster on ten random masks. The peers take minutes.
"""

from collections.abc import Callable, Iterator
from time import perf_counter

import numpy as np
from niapy.algorithms.basic import MothFlameOptimizer
from niapy.problems import Problem
from niapy.task import Task
from scipy.spatial import cKDTree
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from benchmarks.harness import Measurement, best_time
from benchmarks.speed._rows import shuffled_rows
from flowmoth import FeatureWeightedKNNClassifier, SwarmFeatureSelector, SwarmFeatureWeighter
from flowmoth.core.parallel import thread_count

K, POPULATION = 10, 30
CORES = thread_count(None)
REFERENCE, VALIDATION, HELD_OUT = np.split(np.arange(28_000), [4000, 8000])

Predict = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From reference rows, their labels and queries to labels."""


def _scikit_learn(rows: np.ndarray, labels: np.ndarray, queries: np.ndarray) -> np.ndarray:
    return KNeighborsClassifier(K, n_jobs=CORES).fit(rows, labels).predict(queries)


def _ckdtree(rows: np.ndarray, labels: np.ndarray, queries: np.ndarray) -> np.ndarray:
    nearest = cKDTree(rows, balanced_tree=False).query(queries, K, workers=CORES)[1]
    return labels[nearest].mean(axis=1) > 0.5


class _Errors(Problem):
    """The validation error under weights from 0 to 10, or under the mask of those above 5."""

    def __init__(self, rows: np.ndarray, labels: np.ndarray, predict: Predict, masks: bool) -> None:
        super().__init__(rows.shape[1], 0, 10)
        self.rows, self.labels, self.predict, self.masks = rows[:8000], labels, predict, masks

    def weights(self, position: np.ndarray) -> np.ndarray:
        return 1.0 * (position > 5) if self.masks else position

    def _evaluate(self, position: np.ndarray) -> float:
        weights = self.weights(position)
        if not weights.any():
            return 1.0
        rows = self.rows[:, weights > 0] * np.sqrt(weights[weights > 0])
        found = self.predict(rows[REFERENCE], self.labels[REFERENCE], rows[VALIDATION])
        return float(np.mean(found != self.labels[VALIDATION]))


def _niapy(problem: _Errors, generations: int) -> np.ndarray:
    # NiaPy's schedule reads max_iters, so max_evals alone would freeze it.
    task = Task(problem, max_evals=POPULATION * generations, max_iters=generations)
    return problem.weights(MothFlameOptimizer(POPULATION, seed=0).run(task)[0])


def _flowmoth(problem: _Errors, generations: int) -> np.ndarray:
    search = (SwarmFeatureSelector if problem.masks else SwarmFeatureWeighter)(
        n_neighbors=K,
        population_size=POPULATION,
        n_generations=generations,
        n_runs=1,
        cv=[(REFERENCE, VALIDATION)],
        n_jobs=CORES,
        random_state=0,
    ).fit(problem.rows, problem.labels[:8000])
    return search.get_support() if problem.masks else search.feature_weights_


def _compare(
    work: str, peer: str, problem: _Errors, rows: np.ndarray, generations: int
) -> Measurement:
    _flowmoth(problem, 1)  # Compiles.
    seconds, texts = [], []
    for search in (_flowmoth, _niapy):
        start = perf_counter()
        weights = search(problem, generations)
        seconds.append(perf_counter() - start)
        knn = FeatureWeightedKNNClassifier(K, weights).fit(
            rows[REFERENCE], problem.labels[REFERENCE]
        )
        accuracy = knn.score(rows[HELD_OUT], problem.labels[HELD_OUT])
        texts.append(f"{seconds[-1]:.1f} s, accuracy {accuracy:.4f}")
    return Measurement(work, texts[0], f"NiaPy over {peer}: {texts[1]}", seconds[1] / seconds[0])


def _weight_search(name: str, generations: int) -> Measurement:
    rows, labels = shuffled_rows(name)
    problem = _Errors(rows, labels, _scikit_learn, masks=False)
    return _compare(f"Weight search, {name}", "scikit-learn", problem, rows, generations)


def _mask_search(name: str, generations: int) -> Measurement:
    rows, labels = shuffled_rows(name)
    rows = StandardScaler().fit(rows[:8000]).transform(rows)
    problems = {
        "scikit-learn": _Errors(rows, labels, _scikit_learn, masks=True),
        "cKDTree": _Errors(rows, labels, _ckdtree, masks=True),
    }
    trials = np.random.default_rng(0).uniform(0, 10, (10, rows.shape[1]))
    peer = min(
        problems, key=lambda p: best_time(lambda: list(map(problems[p].evaluate, trials)), 2)
    )
    return _compare(f"Mask search, {name}", peer, problems[peer], rows, generations)


def measure(generations: int = 50) -> Iterator[Measurement]:
    for search, name in [
        (_weight_search, "NSL-KDD"),
        (_weight_search, "KDD Cup 99"),
        (_mask_search, "NSL-KDD"),
    ]:
        with threadpool_limits(CORES):
            found = search(name, generations)
        yield found
