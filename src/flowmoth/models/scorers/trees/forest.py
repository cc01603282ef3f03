"""Additive decision trees as flat arrays: their sum, and each feature's part in it."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from flowmoth.core.jit import kernel
from flowmoth.errors import ModelError
from flowmoth.models.scorers.protocol import ScorerState

LEAVES = 32
"""The leaves of a tree are the bits of one 32-bit word."""
_SPLITS = LEAVES - 1
_BLOCK = 256
# Times a word with one bit set, this leaves a different number for each bit in the top five.
_DE_BRUIJN = 0x077CB531


@dataclass(frozen=True)
class Forest:
    """Trees whose splits ask whether a feature lies in an interval. One point tests a category.

    No row walks down a tree. Every split is asked of a block of rows at once and rules out the
    leaves on its other side, until one is left. That has no branches, so it vectorises.
    """

    feature: np.ndarray
    """Shape (trees, splits)."""
    interval: np.ndarray
    """Lowest and highest value, shape (trees, splits, 2)."""
    leaves: np.ndarray
    """The leaves under the inside and the outside branch, as bits; shape (trees, splits, 2)."""
    steps: np.ndarray
    """How each branch moves the mean value over normal training rows; shape (trees, splits, 2)."""
    values: np.ndarray
    """Each leaf's term of the sum, shape (trees, leaves)."""

    @staticmethod
    def of_tree(
        child: np.ndarray,
        feature: np.ndarray,
        interval: tuple[np.ndarray, np.ndarray],
        value: np.ndarray,
        normal_rows: np.ndarray,
    ) -> "Forest":
        """From arrays by node. A split's children are `child` and the next; a leaf is its own."""
        is_leaf = child == np.arange(len(child))
        splits = np.flatnonzero(~is_leaf)
        below = np.zeros(len(child), np.uint32)
        below[is_leaf] = 1 << np.arange(is_leaf.sum())
        mean = value.copy()
        for node in splits[::-1]:
            both = slice(child[node], child[node] + 2)
            below[node] = below[both].sum()
            mean[node] = mean[both] @ normal_rows[both] / normal_rows[node]
        children = child[splits, None] + np.arange(2)

        def padded(array: np.ndarray, length: int, dtype: type) -> np.ndarray:
            whole: np.ndarray = np.zeros((1, length, *array.shape[1:]), dtype)
            whole[0, : len(array)] = array
            return whole

        return Forest(
            padded(feature[splits], _SPLITS, np.uint32),
            padded(np.column_stack(interval)[splits], _SPLITS, np.float32),
            padded(below[children], _SPLITS, np.uint32),
            padded(mean[children] - mean[splits, None], _SPLITS, np.float32),
            padded(value[is_leaf], LEAVES, np.float32),
        )

    @staticmethod
    def join(forests: Sequence["Forest"]) -> "Forest":
        parts = zip(*(vars(forest).values() for forest in forests), strict=True)
        return Forest(*map(np.concatenate, parts))

    @staticmethod
    def mean(forests: Sequence["Forest"]) -> "Forest":
        """One forest whose sum is the mean of theirs."""
        joined, share = Forest.join(forests), np.float32(1 / len(forests))
        return replace(joined, steps=joined.steps * share, values=joined.values * share)

    def predict(self, encoded: np.ndarray) -> np.ndarray:
        """The sum over trees for each row of a float32 array (rows, features)."""
        return self.sums(to_blocks(encoded))[: len(encoded)]

    def sums(self, blocks: np.ndarray) -> np.ndarray:
        """As `predict`, for rows in blocks, with the last block's padding."""
        totals = np.zeros((len(blocks), _BLOCK))
        slots = (_DE_BRUIJN << np.arange(LEAVES)).astype(np.uint32) >> 27
        by_slot = self.values.take(np.argsort(slots), axis=1)
        _add_leaves(blocks, self.feature, self.interval, self.leaves, by_slot, totals)
        return totals.ravel()

    def contributions(self, encoded: np.ndarray, others: np.ndarray) -> np.ndarray:
        """How far each feature raises each row's sum, at the splits that part it from its other.

        A split counts by the gap between the means of normal training rows in its two branches.
        """
        blocks = to_blocks(encoded)
        parts = np.zeros(blocks.shape, np.float32)
        trees = self.feature, self.interval, self.leaves, self.steps
        _add_steps(blocks, to_blocks(others), *trees, parts)
        return parts.transpose(0, 2, 1).reshape(-1, encoded.shape[1])[: len(encoded)]

    def to_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        return {f"{prefix}_{part.name}": getattr(self, part.name) for part in fields(self)}

    @staticmethod
    def from_state(state: ScorerState, prefix: str, n_features: int) -> "Forest":
        feature = state.array(f"{prefix}_feature", np.uint32, (None, _SPLITS))
        pairs = (*feature.shape, 2)
        forest = Forest(
            feature,
            state.array(f"{prefix}_interval", np.float32, pairs),
            state.array(f"{prefix}_leaves", np.uint32, pairs),
            state.amounts(f"{prefix}_steps", np.float32, pairs),
            state.amounts(f"{prefix}_values", np.float32, (len(feature), LEAVES)),
        )
        if (feature >= n_features).any():
            raise ModelError("its trees are malformed")
        return forest


def to_blocks(encoded: np.ndarray) -> np.ndarray:
    """Rows as an array of shape (blocks, features, rows in a block), padded with zeros."""
    padded = np.zeros((-(-len(encoded) // _BLOCK) * _BLOCK, encoded.shape[1]), np.float32)
    padded[: len(encoded)] = encoded
    return np.ascontiguousarray(padded.reshape(-1, _BLOCK, encoded.shape[1]).transpose(0, 2, 1))


@kernel()
def _find_leaves(
    block: np.ndarray,
    feature: np.ndarray,
    interval: np.ndarray,
    leaves: np.ndarray,
    reached: np.ndarray,
) -> None:
    """Set `reached` to the bit of each row's leaf in one tree."""
    in_use = leaves[0, 0] | leaves[0, 1] | 1
    for row in range(_BLOCK):
        reached[row] = in_use
    for split in range(_SPLITS):
        column, low, high = feature[split], interval[split, 0], interval[split, 1]
        if_inside, if_outside = ~leaves[split, 1], ~leaves[split, 0]
        for row in range(_BLOCK):
            inside = (block[column, row] >= low) & (block[column, row] <= high)
            reached[row] &= if_inside if inside else if_outside


@kernel()
def _add_leaves(
    blocks: np.ndarray,
    feature: np.ndarray,
    interval: np.ndarray,
    leaves: np.ndarray,
    values: np.ndarray,
    totals: np.ndarray,
) -> None:
    reached = np.empty(_BLOCK, np.uint32)
    for at in range(len(blocks)):
        for tree in range(len(feature)):
            _find_leaves(blocks[at], feature[tree], interval[tree], leaves[tree], reached)
            for row in range(_BLOCK):
                totals[at, row] += values[tree, (reached[row] * _DE_BRUIJN >> 27) & _SPLITS]


@kernel()
def _add_steps(
    blocks: np.ndarray,
    others: np.ndarray,
    feature: np.ndarray,
    interval: np.ndarray,
    leaves: np.ndarray,
    steps: np.ndarray,
    parts: np.ndarray,
) -> None:
    reached = np.empty(_BLOCK, np.uint32)
    nothing = np.float32(0)
    for at in range(len(blocks)):
        for tree in range(len(feature)):
            _find_leaves(blocks[at], feature[tree], interval[tree], leaves[tree], reached)
            for split in range(_SPLITS):
                column = feature[tree, split]
                inside, outside = leaves[tree, split, 0], leaves[tree, split, 1]
                gap = steps[tree, split, 0] - steps[tree, split, 1]
                low, high = interval[tree, split, 0], interval[tree, split, 1]
                for row in range(_BLOCK):
                    other = others[at, column, row]
                    other_inside = (other >= low) & (other <= high)
                    branch = outside if other_inside else inside
                    step = -gap if other_inside else gap
                    parts[at, column, row] += step if np.uint32(reached[row] & branch) else nothing
