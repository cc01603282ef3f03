import numpy as np
import polars as pl
from hypothesis import given, settings
from hypothesis import strategies as st

from flowmoth.core.splits import (
    duplicate_groups,
    fair_quota,
    fair_sample,
    row_fingerprints,
    split_rows,
    time_blocks,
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
    parts = split_rows(groups, groups % 3, (0.6, 0.2, 0.2), seed)
    assert sorted(np.concatenate(parts)) == list(range(len(groups)))
    assert sum(len(set(groups[part])) for part in parts) == len(set(groups))
    assert set(groups[parts[0]] % 3) == set(groups % 3)


def test_time_blocks_leave_a_gap_after_each_cut():
    times = np.arange(1000.0)[::-1]
    early, late = time_blocks(times, (0.5, 0.5), gap=20)
    assert (times[early].min(), times[early].max()) == (0, 499)
    assert (times[late].min(), times[late].max()) == (520, 999)


def test_only_the_commonest_classes_are_thinned():
    classes = np.repeat([0, 1, 2], [1000, 300, 4])
    assert fair_quota(np.array([1000, 300, 4]), 404) == 200
    kept = fair_sample(classes, 404, np.random.default_rng(0))
    assert np.bincount(classes[kept]).tolist() == [200, 200, 4]
    assert len(fair_sample(classes, 5000, np.random.default_rng(0))) == len(classes)
