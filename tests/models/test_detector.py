import numpy as np
import polars as pl
import pytest

import flowmoth
from flowmoth.core.schema import Batch, Feature, FeatureSpec
from flowmoth.errors import InputError
from flowmoth.models.fitting import SCORER_NAMES
from tests.tables import labelled_table

LATER = labelled_table(3000, seed=1)


@pytest.mark.parametrize("scorer", SCORER_NAMES)
def test_attacks_are_found_named_and_explained_within_the_budget(trained, scorer):
    verdicts = trained(scorer).verdicts(LATER, reasons=True).with_columns(LATER["label"])
    attacks, normal = verdicts.filter(label_is_attack()), verdicts.filter(~label_is_attack())
    assert (attacks["family"] == attacks["label"]).mean() > 0.98
    assert normal["alert"].mean() < 0.03
    assert (verdicts["alert"] == (verdicts["p_value"] <= 0.01)).all()
    assert (verdicts["alert"] == (verdicts["reasons"].list.len() > 0).fill_null(False)).all()


def label_is_attack():
    return pl.col("label") != "normal"


@pytest.mark.parametrize("scorer", ["fused", "neighbors", "trees"])
def test_the_first_reason_is_the_true_cause_in_raw_units(trained, scorer):
    thefts = LATER.filter(label="theft")
    reasons = trained(scorer).explain(thefts)
    first = reasons.group_by("index", maintain_order=True).first()
    assert (first["feature"] == "sent").all()
    assert first["observed"].to_list() == thefts["sent"].to_list()
    assert first["normal"].max() < 5000
    assert reasons.group_by("index").agg(pl.col("share").sum())["share"].max() < 1.0001
    assert reasons["text"].str.contains(r"nearest attack row \(theft\)").sum() == len(thefts)


@pytest.mark.parametrize("scorer", ["fused", "neighbors", "trees"])
def test_the_cited_normal_values_clear_the_alert(trained, scorer):
    detector = trained(scorer)
    alerts = LATER.filter(detector.verdicts(LATER)["alert"])
    reasons = detector.explain(alerts)
    cited, rows = reasons.drop_nulls("feature"), alerts.to_dicts()
    for found in cited.iter_rows(named=True):
        rows[found["index"]][found["feature"]] = found["normal_category"] or found["normal"]
    cleared = ~detector.verdicts(pl.DataFrame(rows, infer_schema_length=None))["alert"]
    assert cleared.all()
    assert reasons["text"].str.ends_with(": no alert").sum() == len(alerts)
    assert cited.select("index", "feature").is_unique().all()
    assert (
        not cited.select(pl.col("observed").is_between("normal_low", "normal_high"))
        .to_series()
        .any()
    )
    assert len(cited) < 2.5 * len(alerts)


def test_copies_of_a_row_get_the_verdict_that_it_gets_alone(trained):
    rows = LATER.gather_every(25)
    order = np.random.default_rng(0).integers(len(rows), size=200)
    alone = [trained("fused").verdicts(row, reasons=True) for row in rows.iter_slices(1)]
    together = trained("fused").verdicts(rows[order], reasons=True)
    assert 0 < together["alert"].sum() < 200
    assert together.equals(pl.concat(alone)[order])


def test_one_much_repeated_normal_row_does_not_set_the_threshold():
    rng = np.random.default_rng(0)

    def table():
        size = np.concatenate([rng.normal(0, 1, 1500), rng.normal(4, 1, 500), np.full(150, 5.0)])
        labels = np.repeat(["normal", "attack", "normal"], [1500, 500, 150])
        return pl.DataFrame({"size": size, "other": np.sin(1000 * size), "label": labels})

    detector = flowmoth.train(table(), scorer="trees", false_alarm_rate=0.02)
    found = flowmoth.evaluate(table(), detector)
    assert found.detection_rate > 0.85
    assert 0.008 < found.false_alarm_rate < 0.035


def test_normal_rows_that_score_like_attacks_stay_among_the_neighbours():
    wrong = LATER.filter(pl.col("label") != "normal").head(3).with_columns(label=pl.lit("normal"))
    rows = pl.concat([LATER.join(wrong, on="sent", how="anti"), wrong])
    detector = flowmoth.train(rows, scorer="trees")
    assert detector.provenance["mislabelled"] > 0
    kept = detector.fusion.references[0].values[:, detector.spec.names.index("sent")]
    assert np.isin(wrong["sent"], kept).all()


def test_a_reason_names_the_value_that_was_put_in(trained):
    rows = LATER.filter(pl.col("label") != "normal")
    cited = trained("fused").explain(rows).drop_nulls("normal")
    named = cited["text"].str.extract(r"normal rows? ha(?:s|ve) ([-\d,.e]+)")
    assert named.str.replace_all(",", "").cast(float).to_list() == pytest.approx(
        cited["normal"].to_list(), rel=1e-3
    )
    assert cited["text"].str.contains(r"has [^(]* \(the nearest have .* to .*\)").any()


def test_a_reason_names_the_value_that_stood_in_for_a_missing_one():
    sent = np.geomspace(100, 1600, 601)
    detector = flowmoth.train(pl.DataFrame({"sent": sent, "got": sent}), assume_normal=True)
    row = pl.DataFrame({"sent": [None], "got": [100.0]}, {"sent": float, "got": float})
    texts = " ".join(detector.explain(pl.concat([row, row.with_columns(got=1600.0)]))["text"])
    assert "sent is missing (taken as 400)" in texts


def test_ordinary_values_in_an_unusual_combination_are_called_that():
    rng = np.random.default_rng(0)
    sent = rng.uniform(100, 1000, 600)
    table = pl.DataFrame({"sent": sent, "received": sent * rng.normal(1, 0.02, 600)})
    detector = flowmoth.train(table, assume_normal=True)
    texts = detector.explain(pl.DataFrame({"sent": [200], "received": [900]}))["text"]
    assert "ordinary by itself, but a similar normal row has" in texts[0]
    assert texts.str.starts_with("it is the combination that is unusual").any()


@pytest.mark.parametrize("scorer", ["fused", "neighbors"])
def test_a_change_in_a_feature_that_no_known_attack_uses_is_an_unknown_attack(trained, scorer):
    odd = LATER.filter(label="normal").head(50).with_columns(logins=1e6, service=pl.lit("telnet"))
    verdicts = trained(scorer).verdicts(odd, reasons=True)
    assert (verdicts["family"] == "unknown").mean() > 0.9
    assert "logins" in {reason["feature"] for reason in verdicts["reasons"][0]}


def test_neighbour_scores_equal_a_brute_force_sum(trained):
    detector, rows = trained("neighbors"), LATER.head(40)
    scorer, encoded = detector.fusion.members[0].scorer, detector.encoder.transform(rows)

    def nearest(side):
        gaps = np.abs(encoded[:, None] - side.encoded).astype(float)
        distances = np.where(detector.spec.categorical, gaps > 0, gaps) @ side.weights
        return np.sort(distances)[:, : scorer.contrast.n_neighbors]

    plain = scorer.contrast.score(nearest(scorer.normal), nearest(scorer.attacks.reference))
    assert detector.scores(rows) == pytest.approx(plain, abs=1e-4)


@pytest.mark.parametrize("scorer", SCORER_NAMES)
def test_a_row_scores_the_same_alone_and_odd_cells_are_scored(trained, scorer):
    odd = LATER.head(5).with_columns(
        sent=pl.Series([None, np.nan, np.inf, -np.inf, 1e300]),
        service=pl.Series([None, "", "new", "http", "new"]),
    )
    rows, detector = pl.concat([odd, LATER]), trained(scorer)
    together = detector.verdicts(rows, n_jobs=2, reasons=True)
    assert together["score"].is_finite().all()
    for row in range(8):
        assert detector.verdicts(rows[row], n_jobs=1, reasons=True).equals(together[row])


def test_missing_features_are_named(trained):
    with pytest.raises(InputError, match="lacks 2 of the model's 6 features: sent, noise"):
        trained().verdicts(LATER.drop("sent", "noise"))


@pytest.mark.parametrize(
    ("scorer", "reason"),
    [("neighbors", "the port is not open, unlike similar"), ("rules", "(the port is not open")],
)
def test_a_yes_or_no_feature_is_explained_as_a_statement(scorer, reason):
    is_scan = np.arange(600) % 3 == 0
    rows = pl.DataFrame({"open": 1.0 - is_scan, "size": np.random.default_rng(0).random(600)})
    spec = FeatureSpec((Feature("open", description="the port is open (0 or 1)"), Feature("size")))
    labels = pl.Series(np.where(is_scan, "scan", "normal"))
    detector = flowmoth.train(Batch(spec, rows, labels, labels), scorer=scorer, n_jobs=1)
    assert reason in detector.explain(rows[:1])["text"][0]
