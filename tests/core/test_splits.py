import numpy as np
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from flowmoth.core.sampling import fair_quota, fair_sample, proportional_sample
from flowmoth.core.splits import (
    Ties,
    deal_folds,
    duplicate_groups,
    recurring,
    row_fingerprints,
    split_rows,
)


def test_equal_rows_share_a_group_whatever_their_form():
    frame = pl.DataFrame({"x": [0.0, -0.0, None, np.nan, 1.0, 0.0], "s": [*"aaaaa", "b"]})
    groups = duplicate_groups(frame)
    assert groups[0] == groups[1]
    assert groups[2] == groups[3]
    assert len(set(groups)) == 4


def test_fingerprints_tell_columns_apart():
    assert len(set(row_fingerprints(pl.DataFrame({"a": [1, 2], "b": [2, 1]})))) == 2


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.integers(0, 30), min_size=1, max_size=200), st.integers(0, 9))
def test_a_split_keeps_every_row_and_no_group_is_cut(numbers, seed):
    groups = np.array(numbers)
    parts = split_rows(groups % 3, (0.6, 0.2, 0.2), seed, Ties(groups))
    assert sorted(np.concatenate(parts)) == list(range(len(groups)))
    assert sum(len(set(groups[part])) for part in parts) == len(set(groups))
    assert set(groups[parts[0]] % 3) == set(groups % 3)


def test_no_fold_is_empty_and_classes_are_spread_evenly():
    for seed in range(5):
        rng = np.random.default_rng(seed)
        groups = np.repeat(np.arange(5), rng.integers(1, 50, 5))
        assert len(deal_folds(rng.integers(3, size=len(groups)), 5, rng, Ties(groups))) == 5
    classes = np.repeat(np.arange(7), [50, 20, 1, 1, 1, 1, 1])
    for training, held in deal_folds(classes, 5, 0):
        assert (len(training), len(held), (classes[held] == 1).sum()) == (60, 15, 4)


def test_blocks_of_time_keep_minutes_whole_and_spread_a_brief_attack():
    times = np.random.default_rng(0).uniform(0, 86_400, 20_000)
    classes = (times > 3000) & (times < 3600)
    for training, held in deal_folds(classes, 5, 0, Ties(times=times)):
        assert set(times[training] // 60).isdisjoint(times[held] // 60)
        assert 0 < classes[held].sum() < classes.sum() / 2
        assert 3000 < len(held) < 5000
        in_order = np.isin(np.argsort(times), held)
        assert np.count_nonzero(np.diff(in_order)) <= 12


def test_groups_stay_whole_among_blocks_and_rows_without_a_time_are_dealt_too():
    times, groups = np.arange(1000.0), np.arange(1000) // 7
    times[:100] = np.nan
    parts = split_rows(np.zeros(1000), (1, 1), 0, Ties(groups, times))
    assert set(groups[parts[0]]).isdisjoint(groups[parts[1]])
    assert sum(map(len, parts)) == 1000


def test_a_gap_follows_each_cut():
    times = np.arange(1000.0)[::-1]
    first, second = split_rows(np.zeros(1000), (1, 1), 0, Ties(times=times), gap=20)
    assert np.abs(times[first, None] - times[second]).min() == 21
    assert len(first) + len(second) >= 860


def test_a_sample_keeps_rare_classes_and_the_proportions_of_the_rest():
    classes = np.repeat([0, 1, 2], [80_000, 20_000, 3])
    counts = np.bincount(classes[proportional_sample(classes, 1000, np.random.default_rng(0))])
    assert (counts.sum(), counts[2]) == (1000, 3)
    assert 160 < counts[1] < 240


def test_only_the_commonest_classes_are_thinned():
    classes = np.repeat([0, 1, 2], [1000, 300, 4])
    assert fair_quota(np.array([1000, 300, 4]), 404) == 200
    kept = fair_sample(classes, 404, np.random.default_rng(0))
    assert np.bincount(classes[kept]).tolist() == [200, 200, 4]
    assert len(fair_sample(classes, 5000, np.random.default_rng(0))) == len(classes)


def test_a_much_repeated_normal_row_recurs_unless_it_is_one_burst():
    groups, is_normal = np.arange(1000), np.ones(1000, bool)
    groups[0:1000:25], groups[501:524], groups[1:1000:100], groups[2:1000:25] = -1, -2, -3, -4
    is_normal[groups == -4] = False

    def found(times=None, rate=0.01):
        return set(groups[recurring(Ties(groups, times), is_normal, rate)])

    assert found() == found(np.full(1000, np.nan)) == {-1, -2}
    assert found(np.arange(1000.0)) == found(rate=0.3) == {-1}
