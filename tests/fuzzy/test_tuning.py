from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from flowmoth.errors import FlowmothError, InputError, ModelError
from flowmoth.fuzzy.entropy import CrossEntropy
from flowmoth.fuzzy.examples import Examples, balanced_sample
from flowmoth.fuzzy.genetic import GeneticSettings, rank_chances, tune_genetically
from flowmoth.fuzzy.ridge import Evidence
from flowmoth.fuzzy.rulebase import RuleBase
from flowmoth.fuzzy.tuning import tune_classes, tune_outputs

LINE = np.linspace(0, 1, 80)[:, None]
BENT = np.abs(LINE[:, 0] - 0.3)


def assert_gradient_is_the_slope(loss, rng):
    point = loss.start + rng.normal(0, 0.05, len(loss.start))
    for direction in rng.normal(0, 1e-7, (4, len(point))):
        rise = (loss(point + direction)[0] - loss(point - direction)[0]) / 2
        assert loss(point)[1] @ direction == pytest.approx(rise, rel=1e-4)


@pytest.mark.parametrize("t_norm", ["product", "min"])
@pytest.mark.parametrize("seed", range(3))
def test_gradients(random_case, seed, t_norm):
    rng = np.random.default_rng(seed)
    base, rows = random_case(seed, t_norm=t_norm)
    examples = Examples.of(base, rows, rng.choice(base.classes, 40), rng.random(40))
    questions = [(1.0, np.array([0, 1, 1])), (0.3, np.arange(3))]
    assert_gradient_is_the_slope(CrossEntropy(base, examples, 1, questions), rng)
    base, rows = random_case(seed, classes=(), t_norm=t_norm)
    examples = Examples.of(base, rows, rng.normal(size=40), rng.random(40))
    assert_gradient_is_the_slope(Evidence(base, examples, slopes=True), rng)


@pytest.fixture
def scans():
    """Scans start at 5 ports, where the written rule says 100."""
    ports = np.random.default_rng(0).lognormal(2.3, 1.5, 600)
    rows = pl.DataFrame({"ports": ports, "failed": 1.0, "gap": 0.0, "proto": "tcp"})
    return rows, np.where(ports >= 5, "port-scan", "normal")


def test_a_written_rule_file_is_tuned_on_data_and_stays_the_authors(document, scans, tmp_path):
    written, (rows, labels) = RuleBase.from_dict(document), scans
    tune_classes(written, rows[:400], labels[:400]).save(tmp_path / "tuned.json")
    tuned = RuleBase.load(tmp_path / "tuned.json")
    before, after = (
        np.mean(
            np.take(base.classes, base.probabilities(rows).argmax(axis=1))[400:] == labels[400:]
        )
        for base in (written, tuned)
    )
    assert before < 0.9
    assert after > 0.97
    assert tuned.inputs == written.inputs
    assert tuned.rules[0].description == written.rules[0].description
    assert tuned.rules[0].conditions[2] == written.rules[0].conditions[2]


def test_a_stiff_anchor_keeps_the_written_values(document, scans):
    assert tune_classes(RuleBase.from_dict(document), *scans, anchor=1e9).to_dict()["rules"][0][
        "if"
    ][0] == {"input": "ports", "at_least": 100, "half_at": 30}


def test_threads_do_not_change_the_tuned_rules(random_case):
    base, rows = random_case(0, n_rows=5000)
    labels = np.where(rows[:, 1] > 20, "a", "b")
    one, two = (tune_classes(base, rows, labels, steps=4, anchor=1, n_jobs=n) for n in (1, 2))
    assert one == two != base


def test_tuning_outputs_ignores_rows_without_weight(two_rules):
    weights = np.arange(80) % 4 > 0
    tuned = tune_outputs(two_rules, LINE, np.where(weights, BENT, 99), weights, steps=60)
    np.testing.assert_allclose(tuned.outputs(LINE), BENT, atol=0.02)


def test_tuning_refuses_what_does_not_fit(two_rules, document, scans):
    classifying, (rows, labels) = RuleBase.from_dict(document), scans
    with pytest.raises(ModelError, match="use tune_outputs"):
        tune_classes(two_rules, LINE, BENT)
    with pytest.raises(ModelError, match="use tune_classes"):
        tune_outputs(classifying, rows, labels)
    with pytest.raises(ModelError, match='all of them "about"'):
        tune_genetically(classifying, rows, labels)
    with pytest.raises(InputError, match="'scan' is not a known class"):
        tune_classes(classifying, rows, ["scan"] * 600)
    with pytest.raises(InputError, match="one target and one weight for each of 80"):
        tune_outputs(two_rules, LINE, BENT[1:])
    with pytest.raises(InputError, match="targets are not numbers"):
        tune_outputs(two_rules, LINE, ["a"] * 80)
    with pytest.raises(InputError, match="target is missing"):
        tune_outputs(two_rules, LINE, BENT * np.nan)
    with pytest.raises(InputError, match='give it "fill"'):
        tune_outputs(two_rules, np.where(LINE > 0, LINE, np.nan), BENT)
    with pytest.raises(FlowmothError, match="anchor of 0 or more"):
        tune_outputs(two_rules, LINE, BENT, anchor=-1)


def test_a_balanced_sample_keeps_rare_classes_and_stands_for_every_row():
    rng = np.random.default_rng(0)
    classes = np.repeat([0, 1, 2], [5000, 3000, 10])
    values = np.where(classes == 1, 0.0, rng.random(len(classes)))[None]
    kept, weights = balanced_sample(Examples(values, classes, np.ones(8010)), 1.0, 500, rng)
    assert np.bincount(classes[kept]).tolist() == [pytest.approx(489, rel=0.15), 1, 10]
    np.testing.assert_allclose(np.bincount(classes[kept], weights), 8010 / 3, rtol=0.15)


def test_genetic_defaults_are_as_printed_and_parents_are_drawn_by_rank():
    assert GeneticSettings() == GeneticSettings(100, 2, 0.85, 0.05, 10_000, 0.01)
    np.testing.assert_allclose(rank_chances(3, 2), [2 / 3, 1 / 3, 0])


def test_genetic_tuning_never_loses_its_best_and_returns_it(two_rules):
    targets, settings = two_rules.outputs(LINE) + BENT, GeneticSettings(20, iterations=400)
    tuned, curve = tune_genetically(two_rules, LINE, targets, settings=settings, seed=0)
    assert len(curve) == 401
    assert (np.diff(curve) <= 0).all()
    assert curve[-1] < curve[0] / 2
    error = np.sqrt(np.mean((tuned.outputs(LINE) - targets) ** 2))
    assert error == pytest.approx(curve[-1], abs=0.01)
    early = replace(settings, threshold=curve[100])
    stopped = tune_genetically(two_rules, LINE, targets, settings=early, seed=0)[1]
    assert stopped.tolist() == curve[: np.argmax(curve == curve[100]) + 1].tolist()
