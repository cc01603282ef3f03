import numpy as np
import pytest

from flowmoth.fuzzy.examples import Examples
from flowmoth.fuzzy.generation import class_rules, elbow, find_clusters, plane_rules
from flowmoth.fuzzy.inputs import NumberInput
from flowmoth.fuzzy.scaling import measure_input

X = (NumberInput("x", (0, 10)),)


def test_the_elbow_is_where_the_cost_stops_falling_fast():
    assert elbow(lambda k: [100, 50, 20, 18, 16.2, 15][k - 1], 6) == 4
    assert elbow(lambda k: 0.5**k, 6) == 6
    assert elbow(lambda k: 1.0, 1) == 1


def test_two_levels_of_clusters_hold_every_row_once_and_keep_blobs_apart():
    rng = np.random.default_rng(0)
    blob = np.repeat(np.arange(3), 40)
    points = np.array([[0, 0], [1, 0], [0, 1]])[blob] + rng.normal(0, 0.02, (120, 2))
    clusters = find_clusters(points, np.ones(120), None, rng)
    assert len(clusters) > 4
    assert sorted(np.concatenate(clusters)) == list(range(120))
    assert all(len(set(blob[rows])) == 1 for rows in clusters)


def test_there_are_no_more_clusters_than_distinct_points():
    points = np.tile([[0.0], [1.0]], (9, 1))
    assert len(find_clusters(points, np.ones(18), 5, np.random.default_rng(0))) == 2


def test_a_rule_spans_its_cluster_and_concludes_its_plane():
    x = np.array([0, 0.5, 2, 8, 9, 10.0])
    examples = Examples(x[None], np.where(x < 5, 1 + 2 * x, -x), np.ones(6))
    rules = plane_rules(X, examples, 2, np.random.default_rng(0))
    found = sorted((*r.conditions[0].triangle, r.then.constant, r.then.slopes["x"]) for r in rules)
    np.testing.assert_allclose(found, [(0, 1, 2, 1, 2), (8, 9, 10, 0, -1)], atol=1e-9)


def test_each_class_gets_a_rule_and_a_larger_class_more():
    rng = np.random.default_rng(0)
    rows, classes = rng.uniform(0, 10, (303, 1)), np.repeat([0, 1], [300, 3])
    rules = class_rules(X, Examples(rows.T, classes, np.ones(303)), ("big", "rare"), 4, rng)
    assert [rule.name for rule in rules] == ["big 1", "big 2", "big 3", "rare 1"]


def test_only_a_long_tail_gets_a_log_scale():
    rng = np.random.default_rng(0)
    tail = rng.lognormal(0, 3, 500)
    assert measure_input("x", tail).scale == "log"
    assert measure_input("x", tail, "minmax").scale == "linear"
    assert measure_input("x", rng.normal(size=500)).scale == "linear"
    assert measure_input("x", np.array([10, 30.0]), "max").range == (0, 30)


@pytest.mark.parametrize("values", [[7, 7], [np.nan], [0, np.inf], [-1e308, 1e308], [0, 1e-200]])
def test_awkward_columns_give_a_usable_input(values):
    spec = measure_input("x", np.array(values, float))
    spec.check()
    assert np.isfinite(spec.to_unit(spec.settle(np.array(values, float)))).all()
