"""Exact queries against a large index, beside scikit-learn, FAISS flat and SciPy's cKDTree.

4,000 rows that are not in the index ask for their 10 nearest under random weights, on every core.
The peers get rows already multiplied by the roots of the weights. cKDTree counts at the best of
four settings. The time is the best of three, without the build; a second line adds the build on
both sides. flowmoth's distances must equal cKDTree's, or scikit-learn's where that is the peer.
"""

from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter

import faiss
import numpy as np
from scipy.spatial import cKDTree
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

from benchmarks.harness import Measurement, best_time
from benchmarks.speed._rows import shuffled_rows
from flowmoth.core.parallel import thread_count
from flowmoth.neighbors.index import NeighborIndex

K = 10
CORES = thread_count(None)

Query = Callable[[np.ndarray], np.ndarray]
"""From queries to distances."""


def _scikit_learn(rows: np.ndarray) -> Query:
    index = NearestNeighbors(n_neighbors=K, n_jobs=CORES).fit(rows)
    return lambda queries: index.kneighbors(queries)[0]


def _faiss(rows: np.ndarray) -> Query:
    index = faiss.IndexFlatL2(rows.shape[1])
    index.add(rows)
    return lambda queries: index.search(queries, K)[0]


def _ckdtree(rows: np.ndarray, **settings: object) -> Query:
    tree = cKDTree(rows, **settings)
    return lambda queries: tree.query(queries, K, workers=CORES)[0]


def _flowmoth(rows: np.ndarray, weights: np.ndarray) -> Query:
    index = NeighborIndex(rows)
    # The first query builds the tree.
    index.query(rows[:1], K, weights)
    return lambda queries: index.query(queries, K, weights, n_jobs=CORES)[0]


PEERS = {
    "cKDTree, midpoint, leaves of 16": partial(_ckdtree, balanced_tree=False, leafsize=16),
    "cKDTree, midpoint, leaves of 64": partial(_ckdtree, balanced_tree=False, leafsize=64),
    "cKDTree, median, leaves of 16": partial(_ckdtree, leafsize=16),
    "cKDTree, median, leaves of 64": partial(_ckdtree, leafsize=64),
    "FAISS flat": _faiss,
    "scikit-learn": _scikit_learn,
}


def _timed(
    build: Callable[[np.ndarray], Query], rows: np.ndarray, queries: np.ndarray, repeats: int
) -> tuple[float, float, np.ndarray]:
    """Seconds for the queries, seconds with the build, and some of the distances."""
    start = perf_counter()
    query = build(rows)
    building = perf_counter() - start
    asking = best_time(lambda: query(queries), repeats)
    return asking, building + asking, query(queries[:100])


def _compare(
    name: str, rows: np.ndarray, queries: np.ndarray, peers: list[str], repeats: int
) -> Iterator[Measurement]:
    weights = np.random.default_rng(0).uniform(0, 10, rows.shape[1])
    roots = np.sqrt(weights).astype(np.float32)
    _flowmoth(rows[:100], weights)  # Compiles.
    ours = _timed(partial(_flowmoth, weights=weights), rows, queries, repeats)
    with threadpool_limits(CORES):
        theirs = {
            peer: _timed(PEERS[peer], rows * roots, queries * roots, repeats) for peer in peers
        }
    np.testing.assert_allclose(ours[2], theirs[peers[0]][2], rtol=1e-4, atol=1e-5)
    work = f"{len(queries):,} queries, {len(rows):,} {name} rows"
    for column, note in enumerate(["", ", with the build"]):
        seconds, fastest = min((times[column], peer) for peer, times in theirs.items())
        yield Measurement(
            work + note,
            f"{ours[column] * 1e3:,.0f} ms",
            f"{fastest}: {seconds * 1e3:,.0f} ms",
            seconds / ours[column],
        )


def measure(
    n_rows: int = 100_000, n_queries: int = 4000, repeats: int = 3
) -> Iterator[Measurement]:
    for name in ("NSL-KDD", "UNSW-NB15"):
        rows, _ = shuffled_rows(name)
        yield from _compare(name, rows[n_queries:][:n_rows], rows[:n_queries], list(PEERS), repeats)
    rows = np.random.default_rng(0).random((n_queries + n_rows, 40), np.float32)
    yield from _compare(
        "uniform 40-d", rows[n_queries:], rows[:n_queries], ["scikit-learn"], repeats
    )
