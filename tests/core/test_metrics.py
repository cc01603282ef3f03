import numpy as np
import polars as pl
import pytest
from sklearn import metrics

from flowmoth.core.curves import Curve
from flowmoth.core.metrics import compare_verdicts


def verdicts(rows):
    return pl.DataFrame(
        rows, ["label", "true_family", "family", "score"], orient="row"
    ).with_columns(alert=pl.col("family") != "normal")


def test_figures_worked_by_hand():
    found = compare_verdicts(
        verdicts(
            [
                *[("normal", "normal", "normal", 0.0)] * 3,
                ("normal", "normal", "dos", 2.0),
                ("smurf", "dos", "dos", 3.0),
                ("smurf", "dos", "unknown", 3.0),
                ("apache2", "dos", "normal", 0.0),
                ("worm", "worm", "dos", 1.0),
            ]
        ),
        seen_families=["normal", "dos"],
        seen_labels=["normal", "smurf"],
    )
    assert (found.accuracy, found.detection_rate, found.false_alarm_rate) == (0.75, 0.75, 0.25)
    assert (found.precision, found.family_accuracy) == (0.75, 0.5)
    assert found.attacks_named == 0.25
    assert (found.seen_detection_rate, found.unseen_detection_rate) == (1.0, 0.5)
    assert set(found.unseen_types) == {"apache2", "worm"}
    assert not found.families["worm"].seen
    assert found.confusion["dos"] == {"normal": 1, "dos": 1, "unknown": 1}


def test_the_area_under_the_curve_agrees_with_scikit_learn_on_ties():
    rng = np.random.default_rng(0)
    is_attack = rng.random(500) < 0.3
    scores = rng.integers(0, 6, 500) + 2.0 * is_attack
    names = np.where(is_attack, "dos", "normal")
    found = compare_verdicts(verdicts(list(zip(names, names, names, scores, strict=True))), [], [])
    assert found.roc_auc == pytest.approx(metrics.roc_auc_score(is_attack, scores))


def noisy_verdicts(seed, rows=400):
    rng = np.random.default_rng(seed)
    truth = rng.choice(["normal", "dos", "probe"], rows, p=[0.6, 0.3, 0.1])
    scores = (rng.normal(size=rows) + 2 * (truth != "normal")).round(1)
    guess = np.where(rng.random(rows) < 0.7, truth, rng.choice(["dos", "unknown"], rows))
    given = np.where(scores > 1, np.where(guess == "normal", "probe", guess), "normal")
    return verdicts(list(zip(truth, truth, given, scores, strict=True)))


def test_the_figures_to_publish_agree_with_scikit_learn():
    rows = noisy_verdicts(0)
    found, truth, is_attack = (
        compare_verdicts(rows, [], []),
        rows["label"],
        rows["label"] != "normal",
    )
    names = list(found.families)
    precision, _, f1, _ = metrics.precision_recall_fscore_support(
        truth, rows["family"], labels=names
    )
    assert [each.precision for each in found.families.values()] == pytest.approx(precision)
    assert [each.f1 for each in found.families.values()] == pytest.approx(f1)
    assert found.macro_f1 == pytest.approx(f1.mean())
    assert found.f1 == pytest.approx(metrics.f1_score(is_attack, rows["alert"]))
    assert found.mcc == pytest.approx(metrics.matthews_corrcoef(is_attack, rows["alert"]))
    assert found.pr_auc == pytest.approx(metrics.average_precision_score(is_attack, rows["score"]))
    # scikit-learn rescales the partial area, so that chance is one half.
    rescaled = 0.5 + 0.5 * (found.partial_auc - 0.025) / 0.975
    assert rescaled == pytest.approx(metrics.roc_auc_score(is_attack, rows["score"], max_fpr=0.05))


def test_intervals_mostly_hold_the_figure_of_a_far_larger_sample():
    truth = compare_verdicts(noisy_verdicts(0, 50_000), [], [])
    samples = [compare_verdicts(noisy_verdicts(seed), [], []).intervals for seed in range(1, 61)]
    assert {"false_alarm_rate", "macro_f1", "mcc", "roc_auc", "pr_auc"} < set(truth.intervals)
    for name in truth.intervals:
        low, high = np.array([intervals[name] for intervals in samples]).T
        assert np.mean((low <= getattr(truth, name)) & (getattr(truth, name) <= high)) > 0.85, name
        assert np.mean(high - low) < 0.2, name


def test_rows_copied_within_their_group_make_no_interval_narrower():
    rows = noisy_verdicts(0).with_row_index("group")
    alone = compare_verdicts(rows.drop("group"), [], [])
    copied = compare_verdicts(pl.concat([rows] * 9), [], [])
    assert (alone.groups, copied.groups) == (None, 400)
    for name, (low, high) in alone.intervals.items():
        assert getattr(copied, name) == pytest.approx(getattr(alone, name))
        # Wilson's interval, which rows alone get for this area, is only a rough one.
        slack = 0.4 if name == "pr_auc" else 0.15
        assert np.ptp(copied.intervals[name]) == pytest.approx(high - low, rel=slack), name
    assert copied.families["dos"].recall_interval == pytest.approx(
        alone.families["dos"].recall_interval, abs=0.005
    )


def test_no_miss_in_three_groups_proves_little():
    rows = verdicts([("dos", "dos", "dos", 1.0)] * 900).with_columns(group=np.arange(900) % 3)
    assert compare_verdicts(rows, [], []).intervals["detection_rate"][0] < 0.5


def test_rows_that_tie_at_the_threshold_count_in_proportion():
    curve = Curve.of(np.array([2.0, 1, 1, 0]), np.array([True, True, False, False]))
    assert [curve.detection_at(rate) for rate in (0, 0.25, 0.5)] == [0.5, 0.75, 1]


def test_a_rate_with_no_rows_behind_it_is_none():
    found = compare_verdicts(verdicts([("normal", "normal", "normal", 0.0)]), [], [])
    assert (found.detection_rate, found.precision, found.roc_auc) == (None, None, None)
