import pickle
from concurrent.futures import Executor

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.tree import ExtraTreeClassifier
from sklearn.utils.estimator_checks import check_estimator

from flowmoth import FeatureWeightedKNNClassifier, SwarmFeatureSelector, SwarmFeatureWeighter
from flowmoth.core.parallel import runs_on
from flowmoth.errors import FlowmothError

TINY = {"population_size": 3, "n_generations": 2, "n_runs": 2, "cv": 2, "random_state": 0}
SMALL = {"population_size": 10, "n_generations": 10, "n_runs": 3, "random_state": 0}
SEARCHES = [
    SwarmFeatureSelector(**TINY),
    SwarmFeatureWeighter(**TINY),
    SwarmFeatureSelector(ExtraTreeClassifier(), **TINY),
]


def hidden_pair(units=1):
    """Columns 0 and 1 give the class together, and neither says anything alone."""
    rows = np.random.default_rng(0).normal(size=(900, 8))
    return rows * units, np.where(rows[:, 0] * rows[:, 1] > 0, "attack", "normal")


def mixed(frame):
    rng = np.random.default_rng(1)
    proto, size = rng.choice(["icmp", "tcp", "udp"], 400), rng.normal(500, 100, 400)
    columns = {"noise": rng.normal(size=400), "proto": proto, "size": size}
    columns["flag"] = rng.choice(["S0", "SF"], 400)
    return frame(columns), (proto == "tcp") ^ (size > 500)


@pytest.mark.parametrize(
    "search", [*SEARCHES[:2], SwarmFeatureSelector(GaussianNB(), **TINY | {"n_runs": 1})]
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning:sklearn.naive_bayes")
def test_passes_the_estimator_checks(search):
    results = check_estimator(search, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("kind", [SwarmFeatureSelector, SwarmFeatureWeighter])
def test_defaults_mend_a_knn_that_raw_noise_defeats(kind):
    rows, labels = hidden_pair(np.array([1, 1, 1e6, 1e3, 10, 1, 1e-3, 1e27]))
    knn = FeatureWeightedKNNClassifier()
    assert knn.fit(rows[:300], labels[:300]).score(rows[300:], labels[300:]) < 0.6
    pipeline = make_pipeline(kind(random_state=0), knn).fit(rows[:300], labels[:300])
    assert pipeline.score(rows[300:], labels[300:]) > 0.9


@pytest.mark.parametrize("scoring", [None, "accuracy", "balanced_accuracy"])
def test_selector_finds_features_in_any_units(scoring):
    rows, labels = hidden_pair(np.array([1e-6, 1e6, 1, 1, 1, 1, 1, 1]))
    selector = SwarmFeatureSelector(scoring=scoring, **SMALL).fit(rows[:500], labels[:500])
    assert selector.get_support(indices=True).tolist() == [0, 1]
    np.testing.assert_array_equal(selector.frequencies_, selector.masks_.mean(axis=0))
    assert selector.curves_.shape == (3, 10)


@pytest.mark.parametrize("kind", [SwarmFeatureSelector, SwarmFeatureWeighter])
def test_fast_accuracy_equals_a_scorer_over_the_classifier(kind):
    table, labels = mixed(pl.DataFrame)
    fast = kind(scoring="accuracy", **TINY).fit(table, labels)
    slow = kind(scoring=lambda knn, X, y: knn.score(X, y), **TINY)
    np.testing.assert_allclose(slow.fit(table, labels).curves_, fast.curves_)


def test_weights_fit_the_columns_as_given_and_importances_ignore_units():
    units = 2.0 ** np.array([-30, 20, 0, 0, 5, 0, 0, 90])
    (plain_rows, labels), (rows, _) = hidden_pair(), hidden_pair(units)
    weighter = SwarmFeatureWeighter(**SMALL).fit(rows[:400], labels[:400])
    unitless = clone(weighter).fit(plain_rows[:400], labels[:400])
    np.testing.assert_allclose(weighter.feature_importances_, unitless.feature_importances_)
    assert weighter.feature_importances_[:2].sum() > 0.8
    knn = FeatureWeightedKNNClassifier(feature_weights=weighter.feature_weights_)
    assert knn.fit(rows[:400], labels[:400]).score(rows[400:], labels[400:]) > 0.88


def test_selects_from_fewer_rows_than_neighbours_would_need():
    rows, labels = hidden_pair()[0][:12, :4], np.arange(12) % 2
    rows[:, 2] = labels
    assert SwarmFeatureSelector(**SMALL).fit(rows, labels).get_support(indices=True).tolist() == [2]


@pytest.mark.parametrize("unit", [1e-6, 1, 1e9])
@pytest.mark.parametrize("search", SEARCHES)
def test_a_search_follows_the_rows_of_most_weight(search, unit):
    rows, heavy = hidden_pair()[0][:600, :3], np.arange(600) < 150
    labels = np.where(heavy, rows[:, 0], rows[:, 1]) > 0

    def favourite(sample_weight):
        fitted = clone(search).set_params(n_generations=6).fit(rows, labels, None, sample_weight)
        found = fitted.front_[0].support if hasattr(fitted, "front_") else fitted.feature_weights_
        return found.argmax()

    assert (favourite(None), favourite(unit * np.where(heavy, 5.5, 0.1))) == (1, 0)


def test_a_heavy_row_never_validates_its_own_copies():
    rows, labels = hidden_pair()
    selector = SwarmFeatureSelector(scoring="accuracy", **TINY)
    selector.fit(rows[:, 2:], labels, sample_weight=np.full(900, 10))
    assert selector.front_[-1].score < 0.6


def test_a_constant_column_gets_no_weight():
    rows, labels = hidden_pair(np.arange(8) != 4)
    weights = SwarmFeatureWeighter(**TINY).fit(rows, labels).feature_weights_
    assert np.flatnonzero(weights == 0).tolist() == [4]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_with_categories_go_through_a_pipeline(frame):
    table, labels = mixed(frame)
    steps = SwarmFeatureSelector(**SMALL), SwarmFeatureWeighter(**SMALL)
    pipeline = make_pipeline(*steps, FeatureWeightedKNNClassifier()).fit(table[:250], labels[:250])
    assert pipeline.score(table[250:], labels[250:]) > 0.9
    names = ["proto=icmp", "proto=tcp", "proto=udp", "size"]
    assert pipeline[:2].get_feature_names_out().tolist() == names


@pytest.mark.parametrize(("metric", "order"), [("euclidean", 2), ("manhattan", 1)])
def test_transform_gives_the_weighted_distance(metric, order):
    table, labels = mixed(pd.DataFrame)
    weighter = SwarmFeatureWeighter(metric=metric, **TINY).set_output(transform="pandas")
    weights = weighter.fit(table, labels).feature_weights_
    weighted = FeatureWeightedKNNClassifier(400, weights, metric).fit(table, labels)
    points = weighter.transform(table).to_numpy()
    expected = np.sort(np.linalg.norm(points - points[0], order, axis=1))
    np.testing.assert_allclose(weighted.kneighbors(table[:1])[0][0], expected, rtol=1e-4)
    stretched = clone(weighter).fit_transform(table.assign(size=table["size"] * 1024), labels)
    np.testing.assert_allclose(stretched, points)


def test_the_front_rises_and_max_features_ends_it():
    rows = hidden_pair()[0][:400]
    labels = rows[:, :4].sum(axis=1) > 0
    free = SwarmFeatureSelector(scoring="accuracy", **SMALL).fit(rows, labels)
    assert [point.size for point in free.front_][:4] == [1, 2, 3, 4]
    assert (np.diff([point.score for point in free.front_]) > 0).all()
    assert np.flatnonzero(free.front_[3].support).tolist() == [0, 1, 2, 3]
    limited = SwarmFeatureSelector(max_features=2, **SMALL).fit(rows, labels)
    assert (
        limited.support_.sum() == limited.masks_.sum(axis=1).max() == limited.front_[-1].size == 2
    )


def test_two_columns_are_found_among_more_than_the_budget_can_try():
    rows = np.random.default_rng(0).normal(size=(300, 500))
    selector = SwarmFeatureSelector(**SMALL | {"n_runs": 1}).fit(rows, rows[:, 5] + rows[:, 70] > 0)
    assert selector.get_support(indices=True).tolist() == [5, 70]


def test_an_optimisers_parameters_reach_it():
    def curves(**parameters):
        weighter = SwarmFeatureWeighter(**TINY | {"n_generations": 6}, optimizer_params=parameters)
        return weighter.fit(*hidden_pair()).curves_.tolist()

    assert curves(spiral=1.4) == curves() != curves(spiral=0.2)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_a_pipeline_that_names_its_columns_works(frame):
    table, labels = mixed(frame)
    steps = (OneHotEncoder(), ["proto", "flag"]), (StandardScaler(), ["size"])
    pipeline = make_pipeline(make_column_transformer(*steps), FeatureWeightedKNNClassifier())
    selector = SwarmFeatureSelector(pipeline, **TINY | {"n_generations": 6, "n_runs": 1})
    assert selector.fit(table, labels).get_feature_names_out().tolist() == ["proto", "size"]
    assert pipeline[0].transformers[0][2] == ["proto", "flag"]


@pytest.mark.parametrize(
    "step",
    [
        make_column_transformer((StandardScaler(), [0, 2])),
        FunctionTransformer(lambda table: table[["size", "noise"]]),
    ],
)
def test_a_pipeline_that_needs_every_column_gets_advice(step):
    with pytest.raises(FlowmothError, match="put that step before the selector"):
        SwarmFeatureSelector(make_pipeline(step, GaussianNB()), **TINY).fit(*mixed(pd.DataFrame))


def test_selects_for_a_regressor():
    rows, _ = hidden_pair()
    selector = SwarmFeatureSelector(LinearRegression(), **SMALL | {"n_runs": 1, "cv": 2})
    selector.fit(pl.DataFrame(rows[:, :5]), rows[:, 1] - rows[:, 3])
    assert selector.get_support(indices=True).tolist() == [1, 3]


def test_an_estimator_that_takes_missing_values_gets_them():
    rows, labels = hidden_pair()
    rows[::9] = np.nan
    assert np.isnan(clone(SEARCHES[2]).fit_transform(rows, labels)).any()


class Elsewhere(Executor):
    def map(self, function, items):
        return [pickle.loads(pickle.dumps(function))(pickle.loads(pickle.dumps(i))) for i in items]


@pytest.mark.parametrize("search", SEARCHES)
def test_one_seed_gives_one_result_wherever_it_runs(search):
    rows, labels = hidden_pair()

    def result(**settings):
        fitted = clone(search).set_params(**settings).fit(rows, labels)
        return fitted.curves_.tolist(), fitted.transform(rows[:1]).tolist()

    expected = result(n_jobs=1)
    assert result(n_jobs=2) == result(n_jobs=6) == expected != result(random_state=1)
    with runs_on(Elsewhere()):
        assert result() == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"optimizer": "ants"}, "unknown optimizer"),
        ({"n_runs": 0}, "n_runs"),
        ({"population_size": 2.5}, "population_size"),
        ({"max_samples": 0.5}, "max_samples"),
        ({"n_neighbors": 0}, "n_neighbors"),
        ({"max_features": 0}, "max_features"),
        ({"optimizer_params": {"wings": 2}}, "no parameter 'wings'"),
        ({"optimizer_params": {"seed": 2}}, "cannot set seed"),
        ({"size_penalty": -1}, "size_penalty"),
        ({"scoring": lambda knn, X, y: np.nan}, "finite score"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(FlowmothError, match=message):
        SwarmFeatureSelector(**TINY | settings).fit(*hidden_pair())


@pytest.mark.parametrize(
    ("rows", "labels", "message"),
    [
        (np.eye(4), [1, 1, 1, 1], "one class"),
        (np.ones((4, 2)), [0, 1, 0, 1], "constant"),
        (np.eye(4) * 1e200, [0, 1, 0, 1], "spread"),
    ],
)
def test_data_that_cannot_be_weighed_is_refused(rows, labels, message):
    with pytest.raises(FlowmothError, match=message):
        SwarmFeatureWeighter().fit(rows, labels)
