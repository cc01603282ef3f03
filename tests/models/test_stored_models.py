"""Models of simulated traffic, as format 1 stored them. Never write these files again."""

from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import flowmoth
from flowmoth.models.fitting import SCORER_NAMES
from flowmoth.simulate.network import simulate_connections

FOLDER = Path(__file__).parent / "format-1"


@pytest.mark.parametrize("name", [*SCORER_NAMES, "baseline"])
def test_a_stored_model_gives_the_verdicts_that_it_gave(name):
    detector = flowmoth.Detector.load(FOLDER / f"{name}.model")
    verdicts = detector.verdicts(pl.read_csv(FOLDER / "rows.csv"), reasons=True)
    expected = pl.read_csv(FOLDER / "verdicts.csv").filter(model=name).drop("model")
    assert_frame_equal(verdicts.drop("reasons"), expected, abs_tol=1e-4)
    assert verdicts.filter("alert")["reasons"].list.len().min() > 0


def test_a_stored_model_still_runs_on_traffic():
    scan = simulate_connections(0, 0.2, ["port scan"], hosts=2)
    assert flowmoth.detect(scan, FOLDER / "fused.model")[0].family == "port scan"
