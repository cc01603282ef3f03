from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

import flowmoth
from flowmoth import DetectorClassifier
from flowmoth.errors import FlowmothError
from flowmoth.models.scorers.neighbors import training as neighbors
from flowmoth.models.scorers.trees import training


@pytest.fixture(autouse=True)
def few_trees(monkeypatch):
    """These tests train about a hundred times, and none is about the trees."""
    settings = partial(training.BoostingSettings, n_trees=8, learning_rate=0.5)
    monkeypatch.setattr(training, "BoostingSettings", settings)
    monkeypatch.setattr(training, "_NAMING", settings())
    monkeypatch.setattr(neighbors, "SearchSize", partial(neighbors.SearchSize, 1, 4, 2, 2))


@parametrize_with_checks([DetectorClassifier()])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def flows(seed, count=900):
    """Floods send much, scans use UDP briefly, and the normal class is not the first."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(["flood", "normal", "scan"], count, p=[0.15, 0.7, 0.15])
    rows = {
        "sent": rng.lognormal(np.where(labels == "flood", 9, 5), 0.5),
        "seconds": rng.lognormal(np.where(labels == "scan", -4, 1), 0.5),
        "proto": np.where((labels == "scan") | (rng.random(count) < 0.2), "UDP", "TCP"),
    }
    return pl.DataFrame(rows), labels


@pytest.mark.parametrize("scorer", ["fused", "rules"])
def test_its_answers_are_those_of_its_saved_detector(scorer, tmp_path):
    model = DetectorClassifier(scorer, false_alarm_rate=0.05, random_state=0).fit(*flows(0))
    X, y = flows(1)
    X = X.with_columns(X["sent"].scatter([0, 1], [np.inf, None]))
    model.detector_.save(tmp_path / "model")
    verdicts = flowmoth.detect(X, tmp_path / "model")
    said, normal = model.predict(X), model.predict_proba(X)[:, 1]
    assert (said != "normal").tolist() == verdicts["alert"].to_list()
    assert (np.diff(normal[verdicts["score"].arg_sort()]) <= 0).all()
    assert (said == y)[y != "normal"].mean() > 0.97
    assert (said != y)[y == "normal"].mean() < 0.09
    assert "UDP" not in model.detector_.encoder.categories["proto"]
    assert (model.predict(pd.DataFrame(X.to_dict(as_series=False))) == said).all()
    assert flowmoth.evaluate(X.with_columns(label=y), model.detector_).detection_rate > 0.97


def test_the_normal_class_is_found_by_name_or_given_or_else_announced(caplog):
    X, y = flows(0, 300)
    y = np.where(y == "normal", "usual", "attack")
    assert DetectorClassifier("trees").fit(X, y).normal_label_ == "attack"
    assert "'attack' is taken" in caplog.text
    model = DetectorClassifier("trees", normal_label="usual", random_state=0).fit(X, y)
    assert ((model.decision_function(X) > 0) == (model.predict(X) == "usual")).all()
    assert model.score(X, y) > 0.97
    with pytest.raises(FlowmothError, match="normal_label must be one of 'attack', 'usual'"):
        DetectorClassifier(normal_label="fine").fit(X, y)


def test_classes_may_have_names_that_mean_something_else_in_a_file():
    X, y = flows(0, 300)
    y = np.select([y == "flood", y == "scan"], ["unknown", "normal"], "background")
    model = DetectorClassifier(
        false_alarm_rate=0.03, normal_label="background", random_state=0
    ).fit(X, y)
    assert model.score(X, y) > 0.97


def test_the_false_alarms_are_a_share_of_the_weight_whatever_its_unit():
    rng = np.random.default_rng(0)
    y = np.arange(1200) % 2
    X = rng.normal(1.5 * y)[:, None]
    weights = np.where((X[:, 0] > 1) & (y == 0), 0.0037, 0.001)
    weighted, plain = (
        DetectorClassifier("trees", false_alarm_rate=0.2, random_state=0).fit(X, y, given)
        for given in (weights, None)
    )
    new = rng.normal(size=(4000, 1))
    alarms = [
        np.average(model.predict(new), weights=np.where(new[:, 0] > 1, 3.7, 1))
        for model in (weighted, plain)
    ]
    assert alarms[0] == pytest.approx(0.2, abs=0.07)
    assert alarms[1] > 0.35
