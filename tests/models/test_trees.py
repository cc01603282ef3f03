from functools import partial

import numpy as np
import pytest

from flowmoth.models.scorers.trees.boosting import BinnedRows, BoostingSettings, boost
from flowmoth.models.scorers.trees.forest import Forest

CATEGORICAL = np.array([False, False, True, False])


def sample(seed, rows=900):
    """Positive where the first number is high or the category is 2, but not both."""
    rng = np.random.default_rng(seed)
    encoded = rng.random((rows, 4), np.float32)
    encoded[:, 2] = rng.integers(0, 5, rows)
    return encoded, (encoded[:, 0] > 0.6) ^ (encoded[:, 2] == 2)


def fit(encoded, positive):
    rows, settings = (
        BinnedRows.of(encoded, CATEGORICAL),
        BoostingSettings(n_trees=30, feature_share=1),
    )
    return boost(rows, positive, np.ones(len(positive)), settings, np.random.default_rng(0))


def path(forest, row):
    """The plain way: from each root down. Side 0 is inside a split's interval."""
    for tree, leaves in enumerate(forest.leaves.tolist()):
        split_over = {inside | outside: at for at, (inside, outside) in enumerate(leaves)}
        below = max(split_over)
        while below.bit_count() > 1:
            at = split_over[below]
            low, high = forest.interval[tree, at]
            side = 0 if low <= row[forest.feature[tree, at]] <= high else 1
            yield tree, at, side
            below = leaves[at][side]


def walk(forest, row):
    leaves = {tree: int(forest.leaves[tree, at, side]) for tree, at, side in path(forest, row)}
    reached = [leaves.get(tree, 1).bit_length() - 1 for tree in range(len(forest.values))]
    return sum(float(values[leaf]) for values, leaf in zip(forest.values, reached, strict=True))


def test_trees_learn_an_interaction_and_credit_its_features():
    forest, gains = fit(*sample(0))
    encoded, positive = sample(1)
    assert ((forest.predict(encoded) > 0) == positive).mean() > 0.98
    assert gains[[0, 2]].sum() > 0.9 * gains.sum()


def test_the_branchless_sum_equals_a_walk_down_each_tree():
    encoded, positive = sample(0)
    noisy = positive ^ (np.arange(len(positive)) % 7 == 0)
    forest, _ = fit(encoded, noisy)
    rows = sample(1, rows=300)[0]
    assert forest.predict(rows) == pytest.approx([walk(forest, row) for row in rows])


def test_contributions_equal_a_walk_over_the_splits_that_part_two_rows():
    forest, _ = fit(*sample(0))
    rows, others = sample(1, rows=20)[0], sample(2, rows=20)[0]
    plain = np.zeros(rows.shape)
    for at, (row, other) in enumerate(zip(rows, others, strict=True)):
        for tree, split, side in path(forest, row):
            feature, (low, high) = forest.feature[tree, split], forest.interval[tree, split]
            if (low <= other[feature] <= high) == side:
                plain[at, feature] += np.diff(forest.steps[tree, split])[0] * (1 if side else -1)
    assert plain.any()
    assert forest.contributions(rows, others) == pytest.approx(plain, abs=1e-4)


def test_the_mean_of_forests_gives_the_mean_of_their_sums_and_parts():
    forests, rows = [fit(*sample(seed))[0] for seed in (0, 1)], sample(2, rows=50)[0]
    for answer in (Forest.predict, partial(Forest.contributions, others=rows[::-1])):
        mean = np.mean([answer(forest, rows) for forest in forests], axis=0)
        assert answer(Forest.mean(forests), rows) == pytest.approx(mean, abs=1e-4)


def test_a_row_of_no_weight_teaches_nothing():
    encoded, positive = sample(0)
    rows, held = BinnedRows.of(encoded, CATEGORICAL), np.arange(len(positive)) % 3 == 0
    settings = BoostingSettings(n_trees=5)
    as_given, flipped = (
        boost(rows, labels, 1.0 * ~held, settings, np.random.default_rng(0))[0].predict(encoded)
        for labels in (positive, positive ^ held)
    )
    assert (as_given == flipped).all()


def test_rows_that_cannot_be_told_apart_give_their_base_rate():
    forest, _ = fit(np.zeros((400, 4), np.float32), np.arange(400) < 100)
    assert forest.predict(np.ones((1, 4), np.float32)) == pytest.approx([np.log(1 / 3)], abs=0.1)


@pytest.mark.parametrize("bits", [0, 0xFFFFFFFF, 0x12345678])
def test_any_bits_in_a_stored_tree_select_one_of_its_leaves(bits):
    real, _ = fit(*sample(0))
    leaves = np.full_like(real.leaves, bits)
    forest = Forest(real.feature, real.interval, leaves, real.steps, np.ones_like(real.values))
    assert (forest.predict(sample(1)[0]) == len(real.values)).all()
