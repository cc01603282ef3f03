import numpy as np
import polars as pl
import pytest

from flowmoth.core.schema import Feature, FeatureSpec
from flowmoth.selection.study.rows import Dataset, deal_folds, lowest_lots


@pytest.mark.parametrize("seed", range(5))
def test_groups_stay_whole_and_no_fold_is_empty(seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(6), rng.integers(1, 50, 6))
    folds = deal_folds(groups, rng.integers(3, size=len(groups)), 5, rng)
    assert set(folds) == set(range(5))
    assert all(len(set(folds[groups == group])) == 1 for group in range(6))


def test_classes_and_rows_are_spread_evenly():
    classes = np.repeat(np.arange(7), [50, 20, 1, 1, 1, 1, 1])
    folds = deal_folds(np.arange(75), classes, 5, np.random.default_rng(0))
    assert np.bincount(folds).tolist() == [15] * 5
    assert np.bincount(folds[classes == 1]).tolist() == [4] * 5


def test_a_sample_keeps_rare_classes_and_the_proportions_of_the_rest():
    classes = np.repeat([0, 1, 2], [80_000, 20_000, 3])
    kept = lowest_lots(np.random.default_rng(0).random(len(classes)), classes, 1000)
    counts = np.bincount(classes[kept])
    assert (counts.sum(), counts[2]) == (1000, 3)
    assert counts[1] == pytest.approx(200, abs=40)


def test_held_out_rows_have_no_part_in_the_scaling():
    features = pl.DataFrame({"size": [0.0, 5.0, 10.0, 1000.0]})
    folds = np.array([1, 1, 1, 0])
    data = Dataset(FeatureSpec((Feature("size"),)), features, folds, np.arange(4), folds)
    visible, held_out = data.split(0, "minmax")
    assert (visible.values.ravel().tolist(), held_out.values.item()) == ([0, 0.5, 1], 100)
