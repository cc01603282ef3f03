"""The search kernels. They check nothing: `index.py` and `vote.py` are their only doors.

They share one file because Numba's cache would miss an edit to a helper in another.

Every shortcut is exact:

- The distance to a box bounds the distance to its rows under any weights.
- Copies of a row are merged. There are more under a mask, so each set of columns gets its own tree.
- Queries are sorted, so that on a large tree each finds its blocks in the cache.
- A walk that visits over an eighth of a large tree gives up, and up to 64 queries then share one
  scan of the leaves.
- A validation row remembers a radius that holds a majority of its own class. If few rows of other
  classes lie inside it under new weights, its vote is safe and is not counted.
- The hardest rows come first, and scoring ends once the optimiser would discard the candidate.

On traffic a query measures 7 to 25 blocks, and fetching one takes as long as its arithmetic.
"""

from typing import NamedTuple

import numpy as np

from flowmoth.core.jit import kernel
from flowmoth.neighbors.lanes import lanes_within, lowest_lane, measure, next_lane
from flowmoth.neighbors.tree import BARE, LANES, Tree, aligned_zeros

_FARTHEST = np.finfo(np.float32).max
_MOST_SCANNED = 64
# How many blocks a scan measures in the time that a walk waits for one from main memory.
_SCAN_GAIN = 8
_LEAST_PATIENCE = 256

_kernel = kernel(**BARE)
# A real call would copy every array's descriptor, for each query.
_inlined = kernel(**BARE, forceinline=True, no_cpython_wrapper=True)


class Walk(NamedTuple):
    """One thread's question and working memory."""

    k: int
    weights: np.ndarray
    """One for each of the tree's columns."""
    query: np.ndarray
    """Its values in the tree's columns."""
    lanes: np.ndarray
    """The distances measured at each level of the path from the root."""
    path: np.ndarray
    """At each level, where to go on."""
    distances: np.ndarray
    """Of the points found, rising. Squared where the tree is."""
    points: np.ndarray


class Scan(NamedTuple):
    """One thread's memory for queries that boxes cannot help."""

    queries: np.ndarray
    bounds: np.ndarray
    """For each of them, the distance to the nearest point in each block."""
    state: np.ndarray
    """Where the scanned stretch starts and ends, the next one's size, and the points last found."""


def new_walk(tree: Tree, k: int, weights: np.ndarray) -> Walk:
    return Walk(
        k,
        weights[tree.columns],
        np.zeros(len(tree.columns), np.float32),
        aligned_zeros((tree.depth, LANES)),
        np.empty((tree.depth, 2), np.int64),
        np.empty(len(tree.starts), np.float32),
        np.empty(len(tree.starts), np.int64),
    )


def new_scan(tree: Tree) -> Scan:
    return Scan(
        np.zeros((_MOST_SCANNED, len(tree.columns)), np.float32),
        np.empty((_MOST_SCANNED, len(tree.blocks)), np.float32),
        np.array([0, 0, 1, 0], np.int64),
    )


@_inlined
def _measure(tree: Tree, walk: Walk, block: int, query: np.ndarray, lanes: np.ndarray) -> None:
    count, slab, is_leaf = tree.blocks[block, 1], tree.blocks[block, 2], tree.blocks[block, 3]
    measure(
        tree.slabs[slab],
        query,
        walk.weights,
        lanes,
        count,
        tree.n_numbers,
        is_leaf != 0,
        tree.squared,
    )


@_inlined
def _take(tree: Tree, row: np.ndarray, query: np.ndarray) -> bool:
    """Copy the tree's columns into `query`, and say whether that changed it."""
    changed = False
    for j in range(len(tree.columns)):
        value = row[tree.columns[j]]
        changed |= query[j] != value
        query[j] = value
    return changed


@_inlined
def _gather(tree: Tree, walk: Walk, bounds: np.ndarray, patience: int) -> int:
    """Find every point no farther than the k-th nearest row, nearest box first.

    Returns how many there are, or 0 after `patience` blocks. `bounds`, unless it is empty, stands
    in for the boxes.
    """
    blocks, starts, path = tree.blocks, tree.starts, walk.path
    distances, points = walk.distances, walk.points
    # The first `needed` of the `found` points hold `held` rows: just enough to make k.
    reach, found, needed, held = _FARTHEST, 0, 0, 0
    level, block = 0, 0
    for _ in range(patience):
        lanes, first, is_leaf = walk.lanes[level], blocks[block, 0], blocks[block, 3] != 0
        if is_leaf or not len(bounds):
            _measure(tree, walk, block, walk.query, lanes)
        else:
            for lane in range(LANES):
                lanes[lane] = bounds[first + lane] if lane < blocks[block, 1] else np.inf
        key, lane, bound = next_lane(lanes, 0)
        while is_leaf and bound <= reach:
            distance, point = lanes[lane], first + lane
            key, lane, bound = next_lane(lanes, key + 1)
            if distance > reach:
                continue
            at = found
            while at and distances[at - 1] > distance:
                distances[at], points[at] = distances[at - 1], points[at - 1]
                at -= 1
            distances[at], points[at] = distance, point
            found += 1
            if distance < reach:
                needed += 1
                held += starts[point + 1] - starts[point]
                while held >= walk.k:
                    last = points[needed - 1]
                    reach = distances[needed - 1]
                    if held - (starts[last + 1] - starts[last]) < walk.k:
                        break
                    needed -= 1
                    held -= starts[last + 1] - starts[last]
                while distances[found - 1] > reach:
                    found -= 1
        while bound > reach:
            if not level:
                return found
            level -= 1
            block = path[level, 0]
            key, lane, bound = next_lane(walk.lanes[level], path[level, 1])
        path[level, 0], path[level, 1] = block, key + 1
        level, block = level + 1, blocks[block, 0] + lane
    return 0


@_inlined
def _scan(tree: Tree, walk: Walk, scan: Scan, count: int) -> None:
    """Measure every leaf for `count` queries while it is in the cache."""
    for block in range(len(tree.blocks) - 1, -1, -1):
        first = tree.blocks[block, 0]
        for at in range(count):
            if tree.blocks[block, 3]:
                _measure(tree, walk, block, scan.queries[at], walk.lanes[0])
                least = next_lane(walk.lanes[0], 0)[2]
            else:
                least = _FARTHEST
                for child in range(first, first + tree.blocks[block, 1]):
                    least = min(least, scan.bounds[at, child])
            scan.bounds[at, block] = least


@_inlined
def _find(
    tree: Tree, walk: Walk, scan: Scan, queries: np.ndarray, order: np.ndarray, at: int
) -> int:
    """Gather for query `order[at]`, as `at` counts up from 0.

    A walk that prunes little waits on memory, so it gives way to a scan. Each one in a row that
    does so doubles the stretch of queries scanned together.
    """
    start, end, size, found = scan.state[0], scan.state[1], scan.state[2], scan.state[3]
    if not _take(tree, queries[order[at]], walk.query) and found:
        return found
    found = 0
    while not found:
        if at < end:
            bounds, patience = scan.bounds[at - start], len(tree.blocks)
        else:
            bounds = scan.bounds[0, :0]
            patience = max(len(tree.blocks) // _SCAN_GAIN, _LEAST_PATIENCE)
        found = _gather(tree, walk, bounds, patience)
        if not found:
            start, end, size = at, min(at + size, len(order)), min(2 * size, _MOST_SCANNED)
            for ahead in range(start, end):
                _take(tree, queries[order[ahead]], scan.queries[ahead - start])
            _scan(tree, walk, scan, end - start)
        elif at >= end:
            size = 1
    scan.state[0], scan.state[1], scan.state[2], scan.state[3] = start, end, size, found
    return found


@_kernel
def find_nearest(
    tree: Tree,
    walk: Walk,
    scan: Scan,
    queries: np.ndarray,
    order: np.ndarray,
    distances: np.ndarray,
    positions: np.ndarray,
) -> None:
    """Write the k nearest rows of the queries in `order`. Earlier rows win ties."""
    for turn in range(len(order)):
        nearest, rows, filled = distances[order[turn]], positions[order[turn]], 0
        for entry in range(_find(tree, walk, scan, queries, order, turn)):
            distance, point = walk.distances[entry], walk.points[entry]
            for member in range(tree.starts[point], tree.starts[point + 1]):
                row, at = tree.members[member], filled
                while at and nearest[at - 1] == distance and rows[at - 1] > row:
                    if at < walk.k:
                        nearest[at], rows[at] = distance, rows[at - 1]
                    at -= 1
                if at == walk.k:
                    break
                nearest[at], rows[at] = distance, row
                filled += filled < walk.k


@_inlined
def _vote(tree: Tree, walk: Walk, tallies: np.ndarray, found: int, shares: np.ndarray) -> None:
    """Each class's share of k votes. Rows tied for the last place split what is left."""
    reach, inside, tied = walk.distances[found - 1], 0, 0
    for entry in range(found):
        rows = tree.starts[walk.points[entry] + 1] - tree.starts[walk.points[entry]]
        inside += rows * (walk.distances[entry] < reach)
        tied += rows * (walk.distances[entry] == reach)
    for label in range(len(shares)):
        # Whole numbers until the division, so that equal votes stay equal.
        votes = 0
        for entry in range(found):
            worth = tied if walk.distances[entry] < reach else walk.k - inside
            votes += worth * tallies[walk.points[entry], label]
        shares[label] = votes / (tied * walk.k)


@_kernel
def find_votes(
    tree: Tree,
    walk: Walk,
    scan: Scan,
    queries: np.ndarray,
    order: np.ndarray,
    tallies: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Write the vote on each query in `order`. `tallies` counts each point's rows by class."""
    for turn in range(len(order)):
        found = _find(tree, walk, scan, queries, order, turn)
        _vote(tree, walk, tallies, found, shares[order[turn]])


class Voters(NamedTuple):
    """The classes of a tree's rows."""

    rows: np.ndarray
    labels: np.ndarray
    tallies: np.ndarray
    """Each point's rows, counted by class."""
    block_labels: np.ndarray
    """The one class that a block holds, or -1."""


class Trial(NamedTuple):
    """Labelled queries, and what one thread remembers of them from earlier weights."""

    queries: np.ndarray
    labels: np.ndarray
    costs: np.ndarray
    brier: bool
    spare: int
    """How many votes other classes may take at no loss."""
    gaps: np.ndarray
    """Shape (columns, queries): gaps that `k - spare` rows of the query's class are within."""
    known: np.ndarray
    """Which queries have gaps yet."""
    blame: np.ndarray
    """Each query's losses so far."""
    radii: np.ndarray
    losses: np.ndarray
    shares: np.ndarray
    widest: np.ndarray


@_kernel
def count_classes(tree: Tree, voters: Voters) -> None:
    """Fill in `tallies`, which starts at zero, and `block_labels`."""
    for block in range(len(tree.blocks) - 1, -1, -1):
        first, low, high = tree.blocks[block, 0], voters.tallies.shape[1], -1
        for child in range(first, first + tree.blocks[block, 1]):
            if tree.blocks[block, 3]:
                for member in range(tree.starts[child], tree.starts[child + 1]):
                    label = voters.labels[tree.members[member]]
                    voters.tallies[child, label] += 1
                    low, high = min(low, label), max(high, label)
            else:
                label = voters.block_labels[child]
                low, high = min(low, label), max(high, label)
        voters.block_labels[block] = low if low == high else -1


@_inlined
def _is_safe(tree: Tree, walk: Walk, voters: Voters, trial: Trial, query: int) -> bool:
    """Whether at most `spare` rows of other classes lie within the query's radius.

    The radius holds `k - spare` rows of its own class, so its vote then loses nothing. Blocks of
    its own class need no visit, and nothing needs sorting.
    """
    blocks, path = tree.blocks, walk.path
    own, radius, spare = trial.labels[query], trial.radii[query], trial.spare
    level, block = 0, 0
    while True:
        lanes, is_leaf = walk.lanes[0], blocks[block, 3] != 0
        _measure(tree, walk, block, walk.query, lanes)
        first, near = blocks[block, 0], lanes_within(lanes, radius)
        while True:
            while not near:
                if not level:
                    return True
                level -= 1
                first, near, is_leaf = path[level, 0], path[level, 1], False
            child = first + lowest_lane(near)
            near &= near - 1
            if is_leaf:
                spare -= tree.starts[child + 1] - tree.starts[child] - voters.tallies[child, own]
                if spare < 0:
                    return False
            elif voters.block_labels[child] != own:
                break
        path[level, 0], path[level, 1] = first, near
        level, block = level + 1, child


@_inlined
def _note_gaps(
    tree: Tree, walk: Walk, voters: Voters, trial: Trial, query: int, found: int
) -> bool:
    """Remember the nearest rows of the query's own class, if enough of them were found."""
    row, widest, wanted = trial.queries[query], trial.widest, walk.k - trial.spare
    for j in range(len(row)):
        widest[j] = 0
    for entry in range(found):
        point = walk.points[entry]
        for member in range(tree.starts[point], tree.starts[point + 1]):
            if voters.labels[tree.members[member]] == trial.labels[query]:
                other = voters.rows[tree.members[member]]
                for j in range(len(row)):
                    gap = abs(row[j] - other[j])
                    widest[j] = gap if gap > widest[j] else widest[j]
                wanted -= 1
                if not wanted:
                    for j in range(len(row)):
                        trial.gaps[j, query] = widest[j]
                    return True
    return False


@_inlined
def _set_radii(tree: Tree, walk: Walk, trial: Trial) -> None:
    """Weigh the remembered gaps with the roundings of `measure`, so that none comes out short."""
    radii = trial.radii
    for query in range(len(radii)):
        radii[query] = 0
    for j in range(len(tree.columns)):
        gaps, weight = trial.gaps[tree.columns[j]], walk.weights[j]
        for query in range(len(radii)):
            gap = gaps[query]
            cost = gap * gap if tree.squared else gap
            radii[query] += weight * (cost if j < tree.n_numbers else np.float32(gap > 0))


@_inlined
def _loss(shares: np.ndarray, own: int, brier: bool) -> float:
    winner, squares = 0, 0.0
    for label in range(len(shares)):
        winner = label if shares[label] > shares[winner] else winner
        miss = shares[label] - (label == own)
        squares += miss * miss
    return squares / 2 if brier else 1.0 * (winner != own)


@_kernel
def total_loss(
    tree: Tree, walk: Walk, voters: Voters, trial: Trial, order: np.ndarray, budget: float
) -> float:
    """The queries' losses times their costs, or infinity as soon as that passes `budget`."""
    _set_radii(tree, walk, trial)
    total = 0.0
    for query in order:
        trial.losses[query] = 0
        _take(tree, trial.queries[query], walk.query)
        if trial.known[query] and _is_safe(tree, walk, voters, trial, query):
            continue
        found = _gather(tree, walk, trial.radii[:0], len(tree.blocks))
        _vote(tree, walk, voters.tallies, found, trial.shares)
        loss = trial.costs[query] * _loss(trial.shares, trial.labels[query], trial.brier)
        if not loss:
            trial.known[query] |= _note_gaps(tree, walk, voters, trial, query, found)
        trial.losses[query] = loss
        trial.blame[query] += loss
        total += loss
        if total > budget:
            return np.inf
    # Summed again in a fixed order: the rounding must not depend on earlier calls.
    total = 0.0
    for loss in trial.losses:
        total += loss
    return total
