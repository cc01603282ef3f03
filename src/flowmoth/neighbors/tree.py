"""A wide tree of boxes over distinct rows. A box bounds distances under any weights."""

import math
from typing import NamedTuple

import numpy as np

from flowmoth.core.jit import kernel

LANES = 32
"""Rows in a leaf and children of a branch, at most: all are measured at once."""

BARE = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
"""Options for kernels that allocate nothing. They compile sooner without reference counts, and
threads that share a tree do not fight over its counts."""

_SAMPLED_PAIRS = 16
# Cuts are uneven, so aiming at half the lanes lets nearly every branch finish its level.
_FAN_OUT = LANES // 2
_CACHE_LINE = 64


class Tree(NamedTuple):
    """Block 0 is the root. A *point* is a distinct row, numbered in the order of the leaves."""

    columns: np.ndarray
    """The source columns that count, numbers before categories."""
    n_numbers: int
    squared: bool
    blocks: np.ndarray
    """For each block: first child or point, how many, first slab, and 1 for a leaf."""
    slabs: np.ndarray
    """Shape (slabs, columns, LANES): a leaf's points, or a branch's low then high corners."""
    depth: int
    starts: np.ndarray
    """Point p stands for the rows `members[starts[p]:starts[p + 1]]`, which rise."""
    members: np.ndarray


def build_tree(
    rows: np.ndarray, categorical: np.ndarray, weights: np.ndarray, squared: bool
) -> Tree:
    """Index the columns that have weight. The weights' sizes shape the tree, never an answer."""
    numbers = np.flatnonzero((weights > 0) & ~categorical)
    columns = np.concatenate([numbers, np.flatnonzero((weights > 0) & categorical)])
    # Unsigned positions spare the kernels a check for wrapping round.
    columns = columns.astype(np.uint64)
    points, point_of_row = distinct_rows(rows, columns)
    order, blocks, depth = _arrange(points, weights[columns], len(numbers), squared)
    slabs = aligned_zeros((2 * len(blocks) - blocks[:, 3].sum(), len(columns), LANES))
    boxes = np.empty((len(blocks), 2, len(columns)), np.float32)
    _fill(points, order, blocks, slabs, boxes)
    starts, members = _members(point_of_row, order)
    return Tree(columns, len(numbers), squared, blocks, slabs, depth, starts, members)


def neighborly_order(tree: Tree, queries: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """An order in which each query needs much the same blocks as the last, and copies adjoin."""
    points, point_of_row = distinct_rows(queries, tree.columns)
    order = _arrange(points, weights[tree.columns], tree.n_numbers, tree.squared)[0]
    return _members(point_of_row, order)[1]


def distinct_rows(
    rows: np.ndarray, columns: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows of `rows[:, columns]` as they first occur, and which one each row is."""
    columns = np.arange(rows.shape[1], dtype=np.uint64) if columns is None else columns
    points = np.empty((len(rows), len(columns)), np.float32)
    point_of_row = np.empty(len(rows), np.int64)
    table = np.full(2 << len(rows).bit_length(), -1)
    count = _collapse(rows, columns, points, points.view(np.uint32), point_of_row, table)
    return points[:count], point_of_row


def _arrange(
    points: np.ndarray, weights: np.ndarray, n_numbers: int, squared: bool
) -> tuple[np.ndarray, np.ndarray, int]:
    """The points in the order of the leaves, the blocks, and their depth."""
    order, blocks = np.arange(len(points)), np.empty((2 * len(points) + 1, 4), np.int64)
    edges, spreads = np.empty(LANES + 1, np.int64), np.empty(len(weights), np.float32)
    count, depth = _divide(points, weights, n_numbers, squared, order, blocks, edges, spreads)
    return order, blocks[:count].copy(), depth


def _members(point_of_row: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    starts, members = np.zeros(len(order) + 1, np.int64), np.empty_like(point_of_row)
    _list_members(point_of_row, order, starts, members, np.zeros_like(order))
    return starts, members


def aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector load straddles two."""
    size = math.prod(shape)
    memory = np.zeros(size + _CACHE_LINE // 4, np.float32)
    start = -memory.ctypes.data % _CACHE_LINE // 4
    return memory[start : start + size].reshape(shape)


@kernel(**BARE)
def _collapse(
    rows: np.ndarray,
    columns: np.ndarray,
    points: np.ndarray,
    bits: np.ndarray,
    point_of_row: np.ndarray,
    table: np.ndarray,
) -> int:
    count = 0
    for row in range(len(rows)):
        for j in range(len(columns)):
            points[count, j] = rows[row, columns[j]]
        digest = np.uint64(0)
        for j in range(len(columns)):
            mixed = np.uint64(bits[count, j] + (j << 32)) * np.uint64(0x9E3779B97F4A7C15)
            digest += (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
        slot = np.int64(digest >> np.uint64(24)) & (len(table) - 1)
        while table[slot] >= 0:
            other, differences = table[slot], 0
            for j in range(len(columns)):
                differences |= bits[count, j] ^ bits[other, j]
            if not differences:
                break
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot] = count
            count += 1
        point_of_row[row] = table[slot]
    return count


@kernel(**BARE, no_cpython_wrapper=True)
def _cut(
    points: np.ndarray,
    weights: np.ndarray,
    n_numbers: int,
    squared: bool,
    order: np.ndarray,
    spreads: np.ndarray,
) -> int:
    """Part `order` along the column that adds most to a sample's distances. Returns the cut."""
    half = len(order) // 2
    for j in range(len(spreads)):
        spreads[j] = 0
    for pair in range(_SAMPLED_PAIRS):
        at = pair * half // _SAMPLED_PAIRS
        left, right = points[order[at]], points[order[at + half]]
        for j in range(len(spreads)):
            gap = abs(left[j] - right[j])
            cost = gap * gap if squared else gap
            spreads[j] += weights[j] * (cost if j < n_numbers else np.float32(gap > 0))
    widest = 0
    for j in range(len(spreads)):
        if spreads[j] > spreads[widest]:
            widest = j
    total = 0.0
    for pair in range(_SAMPLED_PAIRS):
        at = pair * half // _SAMPLED_PAIRS
        total += points[order[at], widest] + points[order[at + half], widest]
    pivot = total / (2 * _SAMPLED_PAIRS)
    cut = 0
    for at in range(len(order)):
        point = order[at]
        order[at], order[cut] = order[cut], point
        cut += points[point, widest] <= pivot
    return cut if 0 < cut < len(order) else half


@kernel(**BARE)
def _divide(
    points: np.ndarray,
    weights: np.ndarray,
    n_numbers: int,
    squared: bool,
    order: np.ndarray,
    blocks: np.ndarray,
    edges: np.ndarray,
    spreads: np.ndarray,
) -> tuple[int, int]:
    """Arrange `order` and write `blocks`, level by level. Returns their count and the depth."""
    blocks[0, 0], blocks[0, 1] = 0, len(points)
    block, n_blocks, n_slabs, depth, level_end = 0, 1, 0, 1, 1
    while block < n_blocks:
        if block == level_end:
            depth, level_end = depth + 1, n_blocks
        start, size = blocks[block, 0], blocks[block, 1]
        blocks[block, 2], blocks[block, 3] = n_slabs, size <= LANES
        n_slabs += 1 if size <= LANES else 2
        if size > LANES:
            child_size = LANES
            while child_size * _FAN_OUT < size:
                child_size *= _FAN_OUT
            edges[0], edges[1], parts = start, start + size, 1
            while parts < LANES:
                largest = 0
                for part in range(parts):
                    if edges[part + 1] - edges[part] > edges[largest + 1] - edges[largest]:
                        largest = part
                piece = order[edges[largest] : edges[largest + 1]]
                if len(piece) <= child_size:
                    break
                cut = _cut(points, weights, n_numbers, squared, piece, spreads)
                for part in range(parts, largest, -1):
                    edges[part + 1] = edges[part]
                edges[largest + 1] = edges[largest] + cut
                parts += 1
            blocks[block, 0], blocks[block, 1] = n_blocks, parts
            for part in range(parts):
                blocks[n_blocks, 0] = edges[part]
                blocks[n_blocks, 1] = edges[part + 1] - edges[part]
                n_blocks += 1
        block += 1
    return n_blocks, depth


@kernel(**BARE)
def _fill(
    points: np.ndarray, order: np.ndarray, blocks: np.ndarray, slabs: np.ndarray, boxes: np.ndarray
) -> None:
    """Write the slabs, children before their parents."""
    for block in range(len(blocks) - 1, -1, -1):
        first, slab, is_leaf = blocks[block, 0], blocks[block, 2], blocks[block, 3]
        low, high = boxes[block, 0], boxes[block, 1]
        for j in range(len(low)):
            low[j], high[j] = np.inf, -np.inf
        for lane in range(blocks[block, 1]):
            lower = points[order[first + lane]] if is_leaf else boxes[first + lane, 0]
            upper = lower if is_leaf else boxes[first + lane, 1]
            for j in range(len(low)):
                low[j] = lower[j] if lower[j] < low[j] else low[j]
                high[j] = upper[j] if upper[j] > high[j] else high[j]
            for j in range(len(low)):
                slabs[slab, j, lane] = lower[j]
            if not is_leaf:
                for j in range(len(low)):
                    slabs[slab + 1, j, lane] = upper[j]


@kernel(**BARE)
def _list_members(
    point_of_row: np.ndarray,
    order: np.ndarray,
    starts: np.ndarray,
    members: np.ndarray,
    cursors: np.ndarray,
) -> None:
    for row in range(len(members)):
        cursors[point_of_row[row]] += 1
    for at in range(len(order)):
        starts[at + 1] = starts[at] + cursors[order[at]]
        cursors[order[at]] = starts[at]
    for row in range(len(members)):
        members[cursors[point_of_row[row]]] = row
        cursors[point_of_row[row]] += 1
