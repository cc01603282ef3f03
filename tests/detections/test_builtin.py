import numpy as np
import polars as pl
import pytest

from benchmarks.scenarios.suite import SCENARIOS, families_found, scenario_batches
from flowmoth.core.schema import NORMAL
from flowmoth.detections.builtin_rules import builtin_rules, name_behaviours
from flowmoth.detections.prefilter import Screen
from flowmoth.features.windows.counter import TRAFFIC_SPEC
from flowmoth.incidents.incident import BUILTIN_FAMILIES
from scripts import tune_rules

UNTUNED_SEED = 100


@pytest.fixture(scope="module")
def batches():
    return list(scenario_batches(UNTUNED_SEED))


@pytest.fixture(scope="module")
def found(batches):
    return families_found(batches)


@pytest.fixture(scope="module")
def features(batches):
    return pl.concat(batch.features for batch in batches).gather_every(5)


@pytest.mark.parametrize(("family", "name"), [scenario[:2] for scenario in SCENARIOS])
def test_attacks_are_named_and_their_lookalikes_are_not(found, family, name):
    wanted = [] if family == NORMAL else [family]
    if name == "UDP, random ports":
        # Zeek logs no size for a lone datagram, so until its rate shows, this is a scan.
        wanted.append("port scan")
    assert sorted(found[family, name]) == wanted


def test_the_rule_file_fits_the_features_and_the_families():
    rules = builtin_rules()
    described = {feature.name: feature.description for feature in TRAFFIC_SPEC.features}
    assert len(rules.rules) <= 64
    assert rules.classes == (NORMAL, *BUILTIN_FAMILIES)
    assert [rule.conditions for rule in rules.rules if rule.then == NORMAL] == [()]
    assert rules.rules[0].then == NORMAL
    assert all(rule.description for rule in rules.rules)
    assert all(spec.description == described[spec.name] for spec in rules.inputs)


@pytest.mark.parametrize("disturbed", [False, True])
def test_the_screen_changes_no_verdict(features, disturbed):
    rules, rng = builtin_rules(), np.random.default_rng(0)
    if disturbed:
        features = features.with_columns(
            pl.when(pl.Series(rng.random(len(column)) > 0.05))
            .then(
                column * rng.lognormal(0, 0.3, len(column)) if column.dtype.is_float() else column
            )
            .alias(column.name)
            for column in features
        )
    plain = [rules.classes[place] for place in rules.probabilities(features).argmax(axis=1)]
    assert name_behaviours(features)["family"].fill_null(NORMAL).to_list() == plain
    spared = features.height - len(Screen(rules).suspects(features))
    assert 0.5 * plain.count(NORMAL) < spared < features.height


def test_tuning_moves_a_bound_that_hides_attacks(features):
    rules = builtin_rules()
    rules = type(rules)(rules.inputs, rules.rules[:2], rules.classes)
    scans = features.filter(pl.col("pair_failed_ports_minute") > 50, proto="tcp", empty=1)[:6]
    faint = scans.with_columns(
        pair_failed_ports_minute=9.0, episode=pl.int_range(6), wanted=pl.lit("port scan")
    )
    assert (rules.probabilities(faint).argmax(axis=1) == 0).all()
    tuned = tune_rules.tuned(tune_rules.Judge(faint, rules)).rules
    assert (tuned.probabilities(faint).argmax(axis=1) == 1).all()
    assert tuned.rules[1].conditions[1:] == rules.rules[1].conditions[1:]
