"""Models of simulated traffic and made-up tables, as each format stored them.

Never write these files again.
"""

import json
import zipfile
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import flowmoth
from flowmoth.models.container import FORMAT_VERSION
from flowmoth.models.fitting import SCORER_NAMES
from flowmoth.simulate.network import simulate_connections

FOLDER = Path(__file__).parent / "format-1"


STORED = [
    *(FOLDER / f"{name}.model" for name in (*SCORER_NAMES, "baseline")),
    *(FOLDER.with_name("format-2") / f"{name}.model" for name in ("fused", "rules", "rule-file")),
]


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_stored_model_gives_the_verdicts_that_it_gave_also_once_saved_anew(path, tmp_path):
    flowmoth.Detector.load(path).save(tmp_path / "model")
    with zipfile.ZipFile(tmp_path / "model") as archive:
        assert json.loads(archive.read("manifest.json"))["version"] == FORMAT_VERSION
    expected = pl.read_csv(path.with_name("verdicts.csv")).filter(model=path.stem).drop("model")
    for detector in map(flowmoth.Detector.load, (path, tmp_path / "model")):
        verdicts = detector.verdicts(pl.read_csv(path.with_name("rows.csv")), reasons=True)
        assert_frame_equal(verdicts.drop("reasons"), expected, abs_tol=1e-4)
        assert verdicts.filter("alert")["reasons"].list.len().min() > 0


def test_a_stored_model_still_runs_on_traffic():
    scan = simulate_connections(0, 0.2, ["port scan"], hosts=2)
    assert flowmoth.detect(scan, FOLDER / "fused.model")[0].family == "port scan"


def test_a_stored_baseline_gives_hours_the_scores_that_it_gave(tmp_path):
    assert flowmoth.Detector.load(FOLDER / "baseline.model").hours is None
    path = FOLDER.with_name("format-2") / "baseline.model"
    flowmoth.Detector.load(path).save(tmp_path / "model")
    hours = pl.read_csv(path.with_name("hours.csv"))
    for detector in map(flowmoth.Detector.load, (path, tmp_path / "model")):
        assert detector.hours.score(hours).score == pytest.approx(hours["score"], abs=1e-5)
        assert detector.hours.threshold == pytest.approx(1.731736)
