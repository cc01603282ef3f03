import numpy as np
import polars as pl
import pytest
from scipy.stats import binomtest
from sklearn import metrics

from flowmoth.core.comparison import compare_detectors
from flowmoth.core.curves import Curve
from flowmoth.core.figures import WeightedFigures
from flowmoth.core.intervals import bootstrap_p_value, middle


def detectors(seed, *gaps, rows=400):
    """The truth, and for each gap a detector whose attacks score that much higher."""
    rng = np.random.default_rng(seed)
    truth = rng.choice(["normal", "dos", "probe"], rows, p=[0.6, 0.3, 0.1])
    shared, found = rng.normal(size=rows), {}
    for place, gap in enumerate(gaps):
        score = (0.8 * shared + 0.6 * rng.normal(size=rows) + gap * (truth != "normal")).round(1)
        family = np.where(score > 1, rng.choice(["dos", "probe"], rows), "normal")
        found[str(place)] = pl.DataFrame({"score": score, "alert": score > 1, "family": family})
    return pl.DataFrame({"true_family": truth}), found


def test_weighted_figures_are_those_of_repeated_rows():
    truth, found = detectors(0, 2)
    frame, weights = found["0"].hstack(truth), np.random.default_rng(0).poisson(1, 400)
    figures = WeightedFigures(frame, 0.03).of([weights])
    rows = frame[np.repeat(np.arange(400), weights)]
    is_attack, score, alert = rows["true_family"] != "normal", rows["score"], rows["alert"]
    curve, named = Curve.of(score.to_numpy(), is_attack.to_numpy()), rows["family"]
    assert {name: values[0] for name, values in figures.items()} == pytest.approx(
        {
            "detection_at_rate": curve.detection_at(0.03),
            "partial_auc": curve.area(0.05),
            "roc_auc": metrics.roc_auc_score(is_attack, score),
            "pr_auc": metrics.average_precision_score(is_attack, score),
            "detection_rate": metrics.recall_score(is_attack, alert),
            "false_alarm_rate": alert.filter(~is_attack).mean(),
            "accuracy": metrics.accuracy_score(is_attack, alert),
            "precision": metrics.precision_score(is_attack, alert),
            "attacks_named": (named == rows["true_family"]).filter(is_attack).mean(),
            "family_accuracy": metrics.accuracy_score(rows["true_family"], named),
            "f1": metrics.f1_score(is_attack, alert),
            "mcc": metrics.matthews_corrcoef(is_attack, alert),
            "macro_f1": metrics.f1_score(rows["true_family"], named, average="macro"),
        }
    )


@pytest.mark.parametrize(("only_first", "only_second"), [(4, 0), (9, 2), (30, 18)])
def test_the_test_of_a_rate_is_mcnemars_exact_one(only_first, only_second):
    first = [True] * (50 + only_first) + [False] * only_second
    second = [True] * 50 + [False] * only_first + [True] * only_second
    frames = {n: pl.DataFrame({"alert": a, "score": 0.0}) for n, a in enumerate([first, second])}
    result = compare_detectors(pl.DataFrame({"true_family": ["dos"] * len(first)}), frames, 0.01)
    exact = binomtest(only_first, only_first + only_second).pvalue
    assert result.detectors[1].figures["detection_rate"].p_value == pytest.approx(exact, abs=0.03)


def test_a_worse_detector_is_told_from_a_copy():
    truth, found = detectors(0, 2, 1)
    rescaled = found["0"].select(np.exp(pl.col("score")))
    first, worse, copy = compare_detectors(truth, found | {"copy": rescaled}, 0.05).detectors
    lost, same = worse.figures["roc_auc"], copy.figures["roc_auc"]
    assert lost.difference == pytest.approx(lost.value - first.figures["roc_auc"].value)
    assert lost.difference_interval[0] < lost.difference < lost.difference_interval[1] < 0
    assert lost.p_adjusted == 2 * lost.p_value < 0.01
    assert (same.difference, same.difference_interval, same.p_adjusted) == (0, (0, 0), 1)
    assert "accuracy" not in copy.figures
    assert worse.figures["accuracy"].p_adjusted == worse.figures["accuracy"].p_value
    assert first.figures["roc_auc"].p_value is None


def test_families_add_up_to_the_detection_at_the_rate():
    result = compare_detectors(*detectors(0, 2), 0.05)
    (only,) = result.detectors
    detected = sum(only.families[name].value * rows for name, rows in result.family_rows.items())
    assert detected / result.attack_rows == pytest.approx(only.figures["detection_at_rate"].value)


@pytest.mark.parametrize("groups", [None, 6, 40])
def test_a_bootstrap_p_value_agrees_with_its_interval(groups):
    noise = np.random.default_rng(0).normal(size=20_000)
    reach = -middle(noise, 0, groups)[0]
    assert reach == pytest.approx({None: 1.96, 6: 2.82, 40: 2.05}[groups], rel=0.04)
    assert bootstrap_p_value(noise + reach, reach, groups) == pytest.approx(0.05, abs=0.003)


def test_a_lead_that_comes_from_one_host_is_not_significant_by_host():
    host = np.arange(600) // 30
    truth = pl.DataFrame({"true_family": ["dos"] * 600})
    frames = {
        name: pl.DataFrame({"alert": host >= missed, "score": 0.0})
        for name, missed in (("first", 1), ("second", 2))
    }
    by_row, by_host = (
        compare_detectors(rows, frames, 0.01).detector("second").figures["detection_rate"]
        for rows in (truth, truth.with_columns(group=host))
    )
    assert by_row.difference == by_host.difference == pytest.approx(-0.05)
    assert (by_row.p_value < 0.01, by_host.p_value) == (True, 1)
    assert by_host.interval[0] < by_row.interval[0] - 0.1
