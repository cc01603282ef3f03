"""Every way in gives the same scores, however the cells are spelt."""

import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import flowmoth
from flowmoth import RuleBase
from flowmoth.errors import InputError, ModelError
from tests.models.test_rules import WRITTEN
from tests.tables import labelled_table


def untidy(seed, rows):
    """Attacks show in a code and a protocol, which files spell in many ways."""
    rng, table = np.random.default_rng(seed), labelled_table(rows, seed)
    flood, theft = ((table["label"] == name).to_numpy() for name in ("flood", "theft"))
    return pl.DataFrame(
        {
            "Proto": np.where(flood, "ICMP", rng.choice(["TCP", "tcp", " UDP"], rows)),
            "L7_PROTO": np.where(theft, "91.0", rng.choice(["7.0", "5.126", "?"], rows)),
            "service": np.where(rng.random(rows) < 0.2, None, table["service"]).tolist(),
            "Sent Bytes": np.where(
                rng.random(rows) < 0.1, np.inf, rng.lognormal(6, 1, rows).round()
            ),
            "noise": np.where(rng.random(rows) < 0.1, np.nan, table["noise"]),
            "label": table["label"],
        }
    )


@pytest.fixture(scope="module", params=["trees", "rules"])
def detector(request):
    return flowmoth.train(untidy(0, 500), scorer=request.param)


@pytest.mark.parametrize("seed", range(1, 5))
def test_files_frames_and_batches_give_the_same_scores(detector, tmp_path, seed):
    table, path = untidy(seed, 150), tmp_path / "rows.csv"
    table = table[np.random.default_rng(seed).permutation(table.columns).tolist()]
    table.rename(str.upper if seed % 2 else str).write_csv(path)
    expected = flowmoth.detect(path, detector)["score"].to_list()
    frames = [table, pl.read_csv(path), pl.read_csv(path, infer_schema=False)]
    frames += [pl.read_csv(path, null_values="?"), flowmoth.read(path).features]
    for frame in frames:
        assert detector.scores(frame).tolist() == expected
    for given in (*frames, pd.read_csv(path), flowmoth.read(path)):
        assert flowmoth.detect(given, detector)["score"].to_list() == expected


@pytest.mark.parametrize("threshold_rate", [0.01, 0.3])
def test_exported_rules_raise_the_alerts_of_their_model(tmp_path, threshold_rate):
    model = flowmoth.train(untidy(0, 500), scorer="rules", false_alarm_rate=threshold_rate)
    (tmp_path / "rules.json").write_text(json.dumps(model.describe()["scorers"][0]["rule_file"]))
    rows, base = untidy(1, 400), RuleBase.load(tmp_path / "rules.json")
    alerts = model.verdicts(rows)["alert"]
    assert (alerts == (rows["label"] != "normal")).mean() > 0.7
    assert flowmoth.detect(rows, tmp_path / "rules.json")["alert"].equals(alerts)
    finite = rows["Sent Bytes"].is_finite().to_numpy()
    assert ((base.probabilities(rows)[:, 0] < 0.5) == alerts.to_numpy())[finite].all()


ROWS = pl.DataFrame(
    {
        "size": [100, 9500, 100],
        "service": ["http", "http", "echo"],
        "label": ["normal", "flood", "probe"],
    }
)


def test_written_rules_judge_a_table_and_can_be_calibrated(tmp_path):
    base = RuleBase.from_dict(WRITTEN)
    verdicts = flowmoth.detect(ROWS, base)
    assert verdicts["family"].equals(ROWS["label"])
    normal = 1 / (1 + np.exp(verdicts["score"].to_numpy().clip(max=99)))
    assert normal == pytest.approx(base.probabilities(ROWS)[:, 0])
    assert verdicts["p_value"].null_count() == 3
    assert verdicts["reasons"][1][0]["text"].startswith("rule big")
    found = flowmoth.evaluate(ROWS, base)
    assert (found.family_accuracy, found.unseen_types) == (1, {})
    flowmoth.calibrate(ROWS, base).save(tmp_path / "model")
    again = flowmoth.detect(ROWS, tmp_path / "model")
    assert again["score"].equals(verdicts["score"])
    assert again["p_value"].to_list() == [1, 0.5, 0.5]


def test_only_an_optional_input_may_be_absent():
    with pytest.raises(InputError, match="lacks 1 of the model's 2 features: service"):
        flowmoth.detect(ROWS.drop("service"), RuleBase.from_dict(WRITTEN))
    size, service = WRITTEN["inputs"]
    base = RuleBase.from_dict(WRITTEN | {"inputs": [size, service | {"optional": True}]})
    assert flowmoth.detect(ROWS.drop("service"), base)["family"][1] == "flood"


def test_rules_without_a_normal_class_are_refused(tmp_path):
    (tmp_path / "ok.json").write_text(json.dumps(WRITTEN).replace('"normal"', '"fine"'))
    with pytest.raises(ModelError, match=r"ok\.json: none of the classes fine, flood"):
        flowmoth.detect(ROWS, tmp_path / "ok.json")
