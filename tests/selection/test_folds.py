import numpy as np
import pytest
from sklearn.model_selection import TimeSeriesSplit

from flowmoth.errors import FlowmothError
from flowmoth.selection.folds import folds_of_runs

LABELS = np.repeat([0, 1, 2], [900, 30, 1])


def folds(cv=3, groups=None, max_samples=None):
    rngs = np.random.default_rng(0).spawn(2)
    return folds_of_runs(cv, LABELS[:, None], LABELS, LABELS, groups, max_samples, rngs)


def test_each_run_validates_every_row_once_in_its_own_stratified_folds():
    first, second = folds()
    assert sorted(np.concatenate([validation for _, validation in first])) == list(range(931))
    for reference, validation in first:
        assert sorted([*reference, *validation]) == list(range(931))
        assert np.bincount(LABELS[validation])[:2].tolist() == [300, 10]
    assert not np.array_equal(first[0][1], second[0][1])


def test_a_group_stays_on_one_side():
    groups = np.arange(931) // 7
    for reference, validation in folds(groups=groups.astype(str))[0]:
        assert set(groups[reference]).isdisjoint(groups[validation])


def test_thinning_keeps_rare_classes():
    for reference, validation in folds(max_samples=90)[0]:
        assert len(reference) < 100
        assert len(validation) < 45
        assert (LABELS[reference] == 1).sum() >= 3


def test_thinning_respects_a_splitter_and_a_generator_serves_every_run():
    runs = folds(TimeSeriesSplit(2).split(LABELS), max_samples=50)
    assert [len(run) for run in runs] == [2, 2]
    assert all(reference.max() < validation.min() for run in runs for reference, validation in run)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cv": 1}, "at least 2"),
        ({"groups": np.zeros(931)}, "no fold"),
        ({"groups": [0]}, "groups has 1"),
    ],
)
def test_impossible_folds_are_refused(arguments, message):
    with pytest.raises(FlowmothError, match=message):
        folds(**arguments)
