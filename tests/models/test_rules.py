import copy
import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from flowmoth.core.schema import REASON_SCHEMA, Feature, FeatureSpec
from flowmoth.errors import InputError, ModelError
from flowmoth.features.encoding import Encoder
from flowmoth.fuzzy.rulebase import RuleBase
from flowmoth.models.scorers.protocol import Rows, ScorerState, TrainingRows
from flowmoth.models.scorers.rules.scorer import RuleScorer
from flowmoth.models.scorers.rules.training import fit_rule_scorer

FAMILIES = ("normal", "flood", "probe")
NOISE = [f"noise {number}" for number in range(3)]
SPEC = FeatureSpec(
    (Feature("size", unit="bytes"), Feature("service", "category"), *map(Feature, NOISE))
)


def traffic(size, seed):
    """A flood is large, and a probe is known only by its service or its missing size."""
    rng = np.random.default_rng(seed)
    classes = rng.choice(3, size, p=[0.6, 0.3, 0.1])
    sizes = rng.integers(10, 500, size) * np.where(classes == 1, 100.0, 1.0)
    is_probe, is_sized = classes == 2, rng.random(size) < 0.5
    services = np.where(is_probe & is_sized, "echo", rng.choice(["http", "dns"], size))
    columns = {"size": np.where(is_probe & ~is_sized, np.nan, sizes), "service": services}
    return pl.DataFrame(columns | {name: rng.random(size) for name in NOISE}), classes


def training_rows(frame, classes, held=0):
    encoder, cut = Encoder.fit(frame, SPEC), len(frame) - held
    fit, validation = (Rows.encode(part, encoder) for part in (frame[:cut], frame[cut:]))
    return TrainingRows(encoder, FAMILIES, fit, classes[:cut], validation, classes[cut:], 0.01)


@pytest.fixture(scope="module")
def training():
    return training_rows(*traffic(1200, 0), held=200)


@pytest.fixture(scope="module")
def trained(training):
    return fit_rule_scorer(training, 0, 1)


def test_rules_find_the_attacks_and_name_their_families(trained, training):
    frame, classes = traffic(1000, 1)
    scores = trained.score(Rows.encode(frame, training.encoder), 1)
    said = np.where(scores.score > 0, scores.evidence["family_shares"].argmax(axis=1) + 1, 0)
    assert np.mean(said == classes) > 0.99


def test_the_description_has_short_rules_with_their_held_out_record(trained, training):
    described = json.loads(json.dumps(trained.describe(0.0), allow_nan=False))
    assert {"size", "service"} <= {f["name"] for f in described["features"]} < set(SPEC.names)
    rules = described["rules"]
    assert len(rules) < 12
    assert sum(rule["support"] for rule in rules) == described["held_out_rows"] == 200
    flood = max((rule for rule in rules if rule["family"] == "flood"), key=lambda r: r["support"])
    assert flood["sentence"].startswith("If size is")
    assert (flood["support"], flood["precision"]) == ((training.validation_classes == 1).sum(), 1)
    assert "If size is missing, then probe." in [rule["sentence"] for rule in rules]
    sets = next(entry for entry in described["sets"] if entry["feature"] == "size")
    degrees = next(curve["degrees"] for curve in sets["curves"] if curve["rule"] == flood["name"])
    assert np.interp([100, 20_000], sets["values"], degrees) == pytest.approx([0, 1], abs=0.05)


def test_one_seed_gives_one_model_on_any_number_of_threads(trained, training):
    assert fit_rule_scorer(training, 0, 3).describe(0.0) == trained.describe(0.0)


def test_a_few_rows_and_no_validation_rows_are_enough():
    frame, _ = traffic(8, 0)
    classes = np.arange(8) % 2
    training = training_rows(frame.with_columns(size=1e300 * pl.Series(classes)), classes)
    scorer = fit_rule_scorer(training, 0, 1)
    scores = scorer.score(training.fit, 1).score
    assert scores[classes == 1].min() > scores[classes == 0].max()
    assert {rule["precision"] for rule in scorer.describe(0.0)["rules"]} == {None}
    assert RuleScorer.from_state(scorer.to_state(), training.encoder, FAMILIES).base == scorer.base


def test_an_attack_is_still_found_when_it_loses_one_of_two_perfect_cues():
    frame, _ = traffic(400, 0)
    classes = np.arange(400) % 2
    sizes, services = np.arange(400.0) + 9000 * classes, np.where(classes, "ssh", "http")
    training = training_rows(frame.with_columns(size=sizes, service=services), classes)
    scorer = fit_rule_scorer(training, 0, 1)
    changed = frame[:3].with_columns(
        size=pl.Series([100.0, 9200, 100]), service=pl.Series(["http", "http", "ssh"])
    )
    normal, *attacks = scorer.score(Rows.encode(changed, training.encoder), 1).score
    assert min(attacks) > normal + 2


@pytest.mark.parametrize("absurd", [1e27, -1e27, 1e7])
def test_one_absurd_cell_does_not_blunt_its_feature(absurd):
    frame, classes = traffic(400, 0)[0], np.arange(400) % 2
    sizes = np.append(absurd, 100 + np.arange(1, 400) + 800 * classes[1:])
    training = training_rows(frame.with_columns(size=sizes), classes)
    scores = fit_rule_scorer(training, 0, 1).score(training.fit, 1).score
    assert np.mean((scores > 0) == classes) > 0.99


def test_rows_that_nothing_tells_apart_are_refused():
    frame = traffic(1, 0)[0][[0] * 20]
    with pytest.raises(InputError, match="no rule tells"):
        fit_rule_scorer(training_rows(frame, np.arange(20) % 2), 0, 1)


def rule(name, then, weight, *conditions):
    return {"name": name, "if": list(conditions), "then": then, "weight": weight}


WRITTEN = {
    "format": "flowmoth-rules",
    "version": 1,
    "classes": [*FAMILIES, "unknown"],
    "inputs": [
        {"name": "size", "range": [0, 10_000], "unit": "bytes"},
        {"name": "service", "categories": ["http", "echo"]},
    ],
    "rules": [
        rule("big", "flood", 300, {"input": "size", "at_least": 9000, "half_at": 8500}),
        rule("echo", "probe", 100, {"input": "service", "is": "echo", "otherwise": 0}),
        rule(
            "web",
            "normal",
            100,
            {"input": "size", "at_most": 500, "half_at": 1000},
            {"input": "service", "is": "http"},
        ),
        rule("otherwise", "unknown", 1),
    ],
}


def state_of(document):
    counts = np.zeros((3, len(document["rules"])), np.int64)
    return ScorerState(
        {"rule_file": document, "learned": True}, {"held_out": counts, "search_curve": np.zeros(0)}
    )


@pytest.fixture
def answer(training):
    scorer = RuleScorer.from_state(state_of(WRITTEN), training.encoder, FAMILIES)

    def of(size, service, copies=1):
        columns = {"size": [size] * copies, "service": [service] * copies}
        frame = pl.DataFrame(columns | dict.fromkeys(NOISE, 0.0))
        rows = Rows.encode(frame.cast({"size": float, "service": str}), training.encoder)
        scores = scorer.score(rows, 2)
        return scores, scorer.explain(rows, scores)

    return of


def test_the_score_is_log_odds_with_a_floor_under_the_normal_side(answer):
    normal, *_, unknown = RuleBase.from_dict(WRITTEN).probabilities([[1200, "http"]])[0]
    assert answer(1200, "http")[0].score == pytest.approx(
        [np.log((1 - normal) / (normal + unknown / 20))]
    )


def test_a_stray_row_scores_above_normal_rows_and_below_known_attacks(answer):
    normal, stray, known = (
        answer(*row)[0].score[0] for row in [(100, "http"), (5000, "new"), (100, "echo")]
    )
    assert normal < stray < known
    assert normal < answer(1e27, "http")[0].score[0] < known


def test_reasons_are_the_rules_that_carried_the_score_with_their_shares(answer):
    scores, reasons = answer(9500, "echo", copies=5000)
    assert reasons.schema == REASON_SCHEMA
    assert reasons["index"].to_list() == np.repeat(np.arange(5000), 2).tolist()
    assert reasons.tail(2)["text"].to_list() == [
        "rule big (size is 9,000 bytes or more)",
        "rule echo (service is echo)",
    ]
    assert reasons.tail(2)["share"].to_list() == pytest.approx([0.75, 0.25], abs=0.01)
    np.testing.assert_allclose(scores.evidence["family_shares"][0], reasons.tail(2)["share"])


WEB = "web (size is 500 bytes or less and service is http)"


@pytest.mark.parametrize(
    ("size", "service", "text"),
    [
        (8800, "http", "near rule big (size is 9,000 bytes or more), though size is 8,800 bytes"),
        (8300, "http", "between rules: near rule big (size is 9,000 bytes or more), though size"),
        (4000, "http", "between rules: size is 4,000 bytes, which is outside the nearest normal"),
        (100, "[new]", f"service is [new], which is outside the nearest normal rule, {WEB}"),
        (100, None, "between rules: service is empty, which"),
        (None, "http", "between rules: size is missing, which"),
        (100, "http", f"rule {WEB} holds, but is weak evidence of normal traffic"),
    ],
)
def test_a_reason_says_how_the_row_stands_to_the_rule(answer, size, service, text):
    scores, reasons = answer(size, service)
    assert text in reasons["text"][0]
    assert reasons["text"][0].startswith("between") == (
        size not in (8800, 100) or service != "http"
    )
    assert np.isfinite(scores.score).all()
    assert scores.evidence["family_shares"].any() == ("near rule" in text)


def test_no_rows_give_no_scores(trained, training):
    rows = training.fit.take(np.arange(0))
    scores = trained.score(rows, 1)
    assert scores.evidence["family_shares"].shape == (0, 2)
    assert trained.explain(rows, scores).is_empty()


def test_the_stored_scorer_gives_the_same_scores(trained, training):
    state = trained.to_state()
    stored = replace(state, settings=json.loads(json.dumps(state.settings)))
    loaded = RuleScorer.from_state(stored, training.encoder, FAMILIES)
    np.testing.assert_array_equal(*(s.score(training.fit, 1).score for s in (loaded, trained)))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: d["classes"].reverse(), "not the model's families"),
        (lambda d: d["rules"].pop(2), "need a rule for normal rows"),
        (lambda d: d["inputs"].append({"name": "absent", "range": [0, 1]}), "'absent' is not a"),
        (lambda d: d["inputs"].append({"name": NOISE[0], "categories": "a"}), "of that kind"),
        (lambda d: d["rules"].extend(rule(str(n), "flood", 1) for n in range(300)), "at most 256"),
        (lambda d: d["rules"][0]["if"].extend(d["rules"][1]["if"] * 20), "1 to 16 conditions"),
        (lambda d: [each["if"].clear() for each in d["rules"]], "none of them has a condition"),
        (lambda d: d["rules"][0].update(weight=-1), "its rules: rule 'big'"),
        (lambda d: d.pop("format"), "not a rule file"),
    ],
)
def test_damaged_rules_are_refused(training, damage, message):
    document = copy.deepcopy(WRITTEN)
    damage(document)
    with pytest.raises(ModelError, match=message):
        RuleScorer.from_state(state_of(document), training.encoder, FAMILIES)


@pytest.mark.parametrize(
    "arrays",
    [
        {"held_out": np.zeros((3, 2), np.int64)},
        {"held_out": np.full((3, 4), -1)},
        {"held_out": np.arange(12).reshape(3, 4)},
        {"search_curve": np.array([np.nan])},
    ],
)
def test_a_damaged_record_is_refused(training, arrays):
    state = state_of(WRITTEN)
    with pytest.raises(ModelError):
        RuleScorer.from_state(
            replace(state, arrays=state.arrays | arrays), training.encoder, FAMILIES
        )
