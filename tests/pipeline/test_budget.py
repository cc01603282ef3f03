import numpy as np
import polars as pl

from flowmoth.pipeline.budget import threshold_within


def scored(sources, scores):
    """One connection every two hours, so that each is an incident of its own."""
    ends = {"id.orig_h": sources, "id.resp_h": sources}
    rows = pl.DataFrame({"ts": 7200.0 * np.arange(len(scores)), "duration": 0.0, **ends})
    return rows, np.array(scores, float)


def test_the_threshold_lets_through_as_many_incidents_as_are_allowed():
    rows, scores = scored(["a"] * 200, np.random.default_rng(0).permutation(200))
    assert threshold_within(rows, scores, 7.5) == (192, False)


def test_the_budget_counts_incidents_and_not_alerts():
    rows, scores = scored([f"h{n}" for n in range(200)], range(200))
    burst = rows[[0] * 9].with_columns(pl.Series("id.resp_h", list("rstuvwxyz")))
    found = threshold_within(pl.concat([burst, rows]), np.append([500.0] * 9, scores), 4)
    assert found.threshold == 196


def test_in_little_time_two_hidden_attacks_do_not_raise_the_threshold():
    rows, scores = scored(["a"] * 200, np.linspace(0, 1, 200))
    clean = threshold_within(rows, scores, 0.5)
    scores[-2:] = 50
    assert threshold_within(rows, scores, 0.5) == clean
    assert clean.extrapolated
    assert 1 < clean.threshold < threshold_within(rows, scores, 0.3).threshold < 2
