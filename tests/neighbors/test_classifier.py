import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import check_estimator

from flowmoth import FeatureWeightedKNNClassifier
from flowmoth.errors import FlowmothError
from tests.neighbors import plain

TRAINING = {"size": [0.0, 1.0, 2.0, 0.0], "proto": ["tcp", "udp", None, "icmp"]}
QUERIES = {"size": [0.0, 0.0, 1.9], "proto": ["udp", None, "never seen"]}
FORMS = {
    "pandas": pd.DataFrame,
    "pandas object": lambda data: pd.DataFrame(data, dtype=object),
    "pandas category": lambda data: pd.DataFrame(data).astype({"proto": "category"}),
    "pandas nullable": lambda data: pd.DataFrame(data).convert_dtypes(),
    "polars": pl.DataFrame,
    "polars categorical": lambda data: pl.DataFrame(data).cast({"proto": pl.Categorical}),
    "numpy": lambda data: np.array(list(data.values()), object).T,
}


def test_passes_the_estimator_checks():
    results = check_estimator(FeatureWeightedKNNClassifier(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize(("metric", "power"), [("euclidean", 0.5), ("manhattan", 1)])
def test_equals_scikit_learn_on_stretched_columns(metric, power):
    rng = np.random.default_rng(0)
    rows, queries, labels = rng.normal(size=(500, 5)), rng.normal(size=(90, 5)), np.arange(500) % 3
    weights = np.array([9, 0.01, 0, 1, 3])
    ours = FeatureWeightedKNNClassifier(10, weights, metric).fit(rows, labels)
    theirs = KNeighborsClassifier(10, metric=metric).fit(rows * weights**power, labels)
    for method in ("predict", "predict_proba", "kneighbors"):
        expected = getattr(theirs, method)(queries * weights**power)
        np.testing.assert_allclose(getattr(ours, method)(queries), expected, rtol=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_a_sample_weight_is_a_number_of_copies(seed):
    rng = np.random.default_rng(seed)
    rows, labels = plain.awkward_rows(rng, 400, 3)[0], rng.integers(3, size=300)
    quarters = rng.choice([0, 1, 2, 4, 60], 300, p=[0.1, 0.6, 0.1, 0.1, 0.1])
    k, weights = int(rng.integers(1, 12)), plain.awkward_weights(rng, 3)
    weighted = FeatureWeightedKNNClassifier(k, weights).fit(rows[:300], labels, quarters / 4)
    copied = FeatureWeightedKNNClassifier(4 * k, weights)
    copied.fit(rows[:300].repeat(quarters, axis=0), labels.repeat(quarters))
    np.testing.assert_allclose(weighted.predict_proba(rows), copied.predict_proba(rows))


def test_sample_weights_that_add_up_to_one_still_leave_the_vote_to_the_nearest():
    rows, labels = np.arange(100.0)[:, None], np.arange(100) < 30
    knn = FeatureWeightedKNNClassifier().fit(rows, labels, np.full(100, 0.01))
    np.testing.assert_allclose(knn.predict_proba([[0], [29.6]]), [[0, 1], [0.5, 0.5]])


@pytest.mark.parametrize("weights", [[1, -1], [1, np.nan], [0, 0], [1], ["a", "b"]])
def test_bad_sample_weights_are_refused(weights):
    with pytest.raises(FlowmothError, match=r"sample.weight"):
        FeatureWeightedKNNClassifier().fit([[0], [1]], [0, 1], weights)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_category_costs_its_weight_on_a_mismatch(form):
    knn = FeatureWeightedKNNClassifier(1, [1, 5], "manhattan").fit(form(TRAINING), list("abcd"))
    assert knn.predict(form(QUERIES)).tolist() == ["b", "c", "c"]
    np.testing.assert_allclose(knn.kneighbors(form(QUERIES))[0].ravel(), [1, 2, 5.1], rtol=1e-6)


def test_declared_categories_of_numbers_have_no_order():
    ports = pd.DataFrame({"port": pd.Categorical([22, 80, 8080])})
    knn = FeatureWeightedKNNClassifier(3).fit(ports, list("aab"))
    distances, _ = knn.kneighbors(pd.DataFrame({"port": [80, np.nan]}))
    assert distances.tolist() == [[0, 1, 1], [1, 1, 1]]


@pytest.mark.parametrize(("start", "step"), [(1.7e9, 1), (0, 1e27), (0, 1e-40), (-1e300, 1e299)])
def test_values_beyond_float32(start, step):
    rows = start + step * np.arange(6.0)[:, None]
    knn = FeatureWeightedKNNClassifier(1).fit(rows, np.arange(6) % 3)
    assert knn.predict(rows + 0.6 * step).tolist() == [1, 2, 0, 1, 2, 2]


def test_weights_may_offset_any_units():
    rows = np.array([[0, 0], [1e27, 0], [0, 1e-9]])
    knn = FeatureWeightedKNNClassifier(3, [9e-54, 16e18]).fit(rows, [0, 1, 1])
    np.testing.assert_allclose(knn.kneighbors(rows[:1])[0], [[0, 3, 4]], rtol=1e-6)


def test_a_constant_column_does_not_set_the_scale():
    knn = FeatureWeightedKNNClassifier(1).fit([[5, 0], [5, 1e-40]], [0, 1])
    assert knn.predict([[5, 1e-41], [5, 9e-41]]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("table", "labels", "message"),
    [
        (pl.DataFrame({"size": [1, None]}), [0, 1], "column 'size' contains NaN"),
        (pd.DataFrame({"size": [1, None]}, dtype="Int64"), [0, 1], "column 'size' contains NaN"),
        (pd.DataFrame({"size": [1, "?"]}), [0, 1], "column 'size' should hold numbers"),
        (pl.DataFrame({"day": [datetime.date(2020, 1, 1)] * 2}), [0, 1], "column 'day' holds"),
        (pl.DataFrame({"size": []}), [], "at least one row"),
        ([[-1e308], [1e308]], [0, 1], "too far apart"),
        ([[0], [1]], [0], "2 rows but y has 1"),
        ([[0], [1]], pl.Series(["a", None]), "missing labels"),
        ([[0], [1]], pd.Series(["a", None], dtype="string"), "missing labels"),
    ],
)
def test_bad_input_names_its_cause(table, labels, message):
    with pytest.raises(FlowmothError, match=message):
        FeatureWeightedKNNClassifier().fit(table, labels)


def test_columns_in_another_order_are_refused():
    knn = FeatureWeightedKNNClassifier(1).fit(pl.DataFrame(TRAINING), list("abcd"))
    with pytest.raises(ValueError, match="same order"):
        knn.predict(pl.DataFrame(QUERIES).select("proto", "size"))


def test_named_weights_go_to_the_columns_of_their_names():
    rows, classes = pd.DataFrame({"size": [0, 1], "noise": [0, 90]}), ["normal", "attack"]
    for weights in (pd.Series({"noise": 0, "size": 1}), {"noise": 0, "size": 1}):
        knn = FeatureWeightedKNNClassifier(1, weights)
        assert knn.fit(rows, classes).feature_weights_.tolist() == [1, 0]
        with pytest.raises(ValueError, match="differ in bytes, size"):
            knn.fit(rows.rename(columns={"size": "bytes"}), classes)
        with pytest.raises(ValueError, match="the rows have none"):
            knn.fit(rows.to_numpy(), classes)
