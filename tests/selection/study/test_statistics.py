import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import f1_score, matthews_corrcoef

from flowmoth.core.intervals import holm
from flowmoth.selection.study.statistics import (
    compare,
    interval,
    mean_overlap,
    mutual_information,
    score,
    stability,
)


def test_balanced_accuracy_averages_the_classes_that_occur():
    assert score(np.array([0, 0, 0, 3]), np.array([0, 0, 0, 1]))[:2] == (0.75, 0.5)


def test_macro_f1_and_mcc_are_those_of_scikit_learn():
    rng = np.random.default_rng(0)
    truth = rng.choice([0, 1, 4], 200, p=[0.7, 0.2, 0.1])
    for predicted in (np.where(rng.random(200) < 0.7, truth, 5), np.zeros(200, int)):
        expected = f1_score(truth, predicted, average="macro"), matthews_corrcoef(truth, predicted)
        assert score(truth, predicted)[2:] == pytest.approx(expected)


def test_an_interval_is_corrected_and_claims_no_certainty():
    scores = np.array([0.8, 0.82, 0.78, 0.84, 0.76])
    margin = 1.5 * stats.sem(scores) * stats.t.ppf(0.975, 4)
    assert interval(scores, 5, fold_rows=1000) == pytest.approx([0.8 - margin, 0.8 + margin])
    assert interval(np.ones(5), 5, fold_rows=20)[0] <= 0.97
    assert interval(np.ones(5), 5, fold_rows=20)[1] == 1


def test_the_paired_test_widens_the_plain_one_for_overlapping_folds():
    differences = np.array([0.02, 0.01, 0.04, 0.0, 0.03])
    # With five folds the variance grows by (1/5 + 1/4) / (1/5), so t shrinks by 1.5.
    t = stats.ttest_1samp(differences, 0).statistic / 1.5
    result = compare(differences, 5, fold_rows=1000)
    assert result.p_value == pytest.approx(2 * stats.t.sf(t, 4))
    assert result.margin == pytest.approx(0.02 / t * stats.t.ppf(0.975, 4))


def test_equal_differences_are_not_taken_for_certainty():
    assert compare(np.zeros(5), 5, fold_rows=30).p_value == 1
    assert compare(np.full(2, 1 / 30), 5, fold_rows=30).p_value > 0.05


def test_holm_keeps_the_order_and_stops_at_one():
    assert holm([0.02, 0.021, 0.6, 0.7]) == pytest.approx([0.08, 0.08, 1, 1])


def test_stability_runs_from_chance_to_agreement():
    chance = np.random.default_rng(0).random((200, 50)) < 0.8
    assert stability(chance) == pytest.approx(0, abs=0.01)
    assert stability(np.array([[True, False]] * 3)) == stability(np.ones((3, 2), bool)) == 1
    assert stability(chance[:1]) is None


def test_overlap_is_the_mean_jaccard_index():
    masks = np.array([[1, 1, 0], [0, 1, 1], [1, 1, 0]], bool)
    assert mean_overlap(masks) == pytest.approx((1 / 3 + 1 + 1 / 3) / 3)


def test_mutual_information_in_bits():
    rng = np.random.default_rng(0)
    classes = np.arange(4000) % 2
    rare_flag = (np.arange(4000) % 100 == 1) * 1.0
    columns = [classes + rng.random(4000) / 2, rng.random(4000), rng.integers(200, size=4000)]
    values = np.column_stack([*columns, rare_flag, 1 - rare_flag])
    bits = mutual_information(values, np.arange(5) == 2, classes)
    assert bits[:3] == pytest.approx([1, 0, 0], abs=0.01)
    assert bits[3:] == pytest.approx([0.01, 0.01], abs=0.001)
