import numpy as np
import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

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
    assert found.roc_auc == pytest.approx(roc_auc_score(is_attack, scores))


def test_a_rate_with_no_rows_behind_it_is_none():
    found = compare_verdicts(verdicts([("normal", "normal", "normal", 0.0)]), [], [])
    assert (found.detection_rate, found.precision, found.roc_auc) == (None, None, None)
