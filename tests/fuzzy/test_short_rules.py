import re

import numpy as np
import polars as pl
import pytest
from sklearn.tree import DecisionTreeClassifier

from flowmoth import RuleBase, TSKClassifier
from flowmoth.errors import FlowmothError
from flowmoth.fuzzy.examples import Examples
from flowmoth.fuzzy.inputs import NumberInput
from flowmoth.fuzzy.readable import on_seen_values
from flowmoth.fuzzy.rules import Bound, Rule
from flowmoth.fuzzy.tuning import tune_classes


def traffic(seed, count=1200, mislabelled=0.0):
    """One exact size gives an attack away, another has many calls on UDP, and `noise` is noise."""
    rng = np.random.default_rng(seed)
    size = np.where(rng.random(count) < 0.2, 114, np.rint(rng.lognormal(6, 2, count)))
    calls, proto = rng.integers(1, 40, count), rng.choice(["tcp", "udp"], count)
    labels = np.select([size == 114, (calls >= 20) & (proto == "udp")], ["probe", "flood"], "fine")
    labels = np.where(rng.random(count) < mislabelled, rng.permutation(labels), labels)
    rows = {"size": size, "calls": calls, "proto": proto, "noise": rng.random(count)}
    return pl.DataFrame(rows), labels


@pytest.fixture(scope="module")
def model():
    return TSKClassifier(random_state=0).fit(*traffic(0))


def test_rules_name_only_what_matters_in_values_that_rows_have(model):
    base = model.rule_base_
    assert any(re.match(r"If size is 11\d( to 11\d)?, then probe.", s) for s in base.sentences())
    assert any(re.search("calls is 2[01] or more.*flood", text) for text in base.sentences())
    assert "noise" not in " ".join(base.sentences())
    assert base.inputs_by_name["size"].scale == "log"
    assert model.score(*traffic(1)) > 0.98


def test_wrong_labels_do_not_blur_a_sharp_rule():
    (X, y), (unseen, truth) = traffic(0, mislabelled=0.2), traffic(1)
    ours = TSKClassifier(random_state=0).fit(X, y)
    tree = DecisionTreeClassifier(max_leaf_nodes=len(ours.rule_base_.rules), random_state=0)
    tree.fit(X.to_dummies("proto"), y)
    assert ours.score(unseen, truth) > tree.score(unseen.to_dummies("proto"), truth) - 0.02


def test_saved_rules_answer_alike_also_for_missing_and_new_values(model, tmp_path):
    model.rule_base_.save(tmp_path / "rules.json")
    odd = pl.DataFrame(
        {"size": [None, 1e30], "calls": [30, None], "proto": [None, "sctp"], "noise": 0.5}
    )
    probabilities = RuleBase.load(tmp_path / "rules.json").probabilities(odd)
    np.testing.assert_array_equal(probabilities, model.predict_proba(odd))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


def test_a_missing_category_silences_no_rule():
    X = pl.DataFrame({"proto": ["tcp", "udp"] * 20})
    two = TSKClassifier(2, random_state=0).fit(X, ["a", "b"] * 20)
    missing = pl.DataFrame({"proto": [None]}, {"proto": pl.String})
    assert two.predict_proba(missing).sum() == pytest.approx(1)


def test_threads_do_not_change_the_rules(model):
    assert TSKClassifier(random_state=0, n_jobs=2).fit(*traffic(0)).rule_base_ == model.rule_base_


@pytest.mark.parametrize("n_rules", [4, 5, 7])
def test_every_class_has_a_rule_within_the_limit(n_rules):
    X, y = traffic(0, 300, mislabelled=0.3)
    y[0] = "rare"
    rules = TSKClassifier(n_rules, n_steps=6, random_state=0).fit(X, y).rule_base_.rules
    assert len(rules) <= n_rules
    assert {rule.then for rule in rules} == set(y)


def test_fewer_rules_than_classes_are_refused():
    with pytest.raises(FlowmothError, match="3 classes need at least as many rules"):
        TSKClassifier(2).fit(*traffic(0, 100))


@pytest.mark.parametrize(
    "options", [{"t_norm": "min"}, {"sharpness": 2000}, {"generation": "grow", "output": "number"}]
)
def test_other_settings_work_with_short_rules(options):
    X, y = traffic(0, 400)
    assert TSKClassifier(n_steps=30, random_state=0, **options).fit(X, y).score(X, y) > 0.9


def test_inputs_that_tell_nothing_leave_the_class_shares():
    X, y = np.ones((40, 2)), np.repeat([0, 1], [30, 10])
    shares = TSKClassifier(random_state=0).fit(X, y).predict_proba(X[:1])
    np.testing.assert_allclose(shares, [[0.75, 0.25]], atol=0.03)


def test_crossed_ends_go_around_the_rows_that_the_rule_leads():
    crossed = Bound("x", 5.6, True, 5.1), Bound("x", 4.9, False, 5.4)
    rules = Rule("five", crossed, "yes", 100.0), Rule("rest", (), "no")
    base = RuleBase((NumberInput("x", (0, 10)),), rules, ("no", "yes"))
    values = np.arange(11.0)
    moved = on_seen_values(base, Examples(values[None], (values == 5) * 1, np.ones(11)))
    assert moved.sentences()[0] == "If x is 5, then yes."


def overlapping(seed, count=1500):
    """Classes that overlap, beside one exact size that a heavy rule takes out of every other."""
    rng = np.random.default_rng(seed)
    kind = rng.choice(5, count, p=[0.45, 0.25, 0.15, 0.1, 0.05])
    size, load = rng.normal(300 + 60 * (kind[None] % [[3], [2]]), 50).round()
    size[kind == 0], load[kind == 4] = 333, 266_666_656 / 3
    return pl.DataFrame({"size": size, "load": load}), np.array(list("abcde"))[kind]


def rows_meeting(sentence, rows):
    """By the words of the sentence alone."""
    met = np.ones(len(rows), bool)
    for clause in re.match(r"If (.*), then", sentence)[1].split(" and "):
        ends = [float(n.replace(",", "")) for n in re.findall(r"\d[\d,.]*", clause)]
        column = rows[clause.split()[0]].to_numpy()
        met &= (column >= ends[0]) | clause.endswith("less")
        met &= (column <= ends[-1]) | clause.endswith("more")
    return met


@pytest.mark.parametrize("seed", range(3))
def test_a_printed_rule_is_true_by_itself_and_has_the_support_and_precision_that_it_says(seed):
    X, y = overlapping(seed)
    base = TSKClassifier(n_steps=90, random_state=0).fit(X, y).rule_base_
    unmet = np.ones(len(y), bool)
    for rule, sentence in zip(base.rules, base.sentences(), strict=True):
        met = rows_meeting(sentence, X) if rule.conditions else unmet
        assert f"[support {met.sum():,}" in sentence
        if met.any():
            assert rule.precision == pytest.approx((y[met] == rule.then).mean(), abs=0.001)
        if rule.conditions:
            assert (y[met] == rule.then).sum() == np.unique(y[met], return_counts=True)[1].max()
            unmet &= ~met


@pytest.mark.parametrize("value", [266_666_656.0, 333_333.3215, 0.0123456789, 65535.0])
def test_tuning_softness_leaves_a_rule_on_the_one_value_that_it_names(value):
    ends = Bound("x", value, True, value * 0.999), Bound("x", value, False, value * 1.001)
    base = RuleBase((NumberInput("x", (0, 2 * value)),), (Rule("one", ends, "yes"),), ("yes",))
    rounded = RuleBase(base.inputs, tuple(base.packing.unpack(base.packing.terms)), base.classes)
    rows = pl.DataFrame({"x": [value * 0.9999, value, value * 1.0001]})
    assert rows_meeting(rounded.sentences()[0], rows).tolist() == [False, True, False]


def test_support_is_saved_in_version_2_and_is_counted_anew_by_tuning(model):
    document = model.rule_base_.to_dict()
    assert document["version"] == 2
    assert RuleBase.from_dict(document) == model.rule_base_
    X, y = traffic(1, 100)
    tuned = tune_classes(model.rule_base_, X, y, steps=2, anchor=100)
    assert 0 < max(rule.support for rule in tuned.rules) <= 100
