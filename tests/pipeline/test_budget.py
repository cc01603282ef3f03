import numpy as np
import polars as pl

from flowmoth.core.site import Site
from flowmoth.pipeline import budget


def threshold_within(rows, scores, allowed):
    return budget.threshold_within(rows, scores, allowed, Site())


def scored(sources, scores):
    """One connection every two hours, so that each is an incident of its own."""
    ends = {"id.orig_h": sources, "id.resp_h": sources}
    rows = pl.DataFrame({"ts": 7200.0 * np.arange(len(scores)), "duration": 0.0, **ends})
    return rows, np.array(scores, float)


def test_the_threshold_is_the_peak_of_the_last_incident_that_is_allowed():
    rows, scores = scored(["a"] * 200, np.random.default_rng(0).permutation(200))
    assert threshold_within(rows, scores, 7.5) == 193


def test_the_budget_counts_incidents_and_not_alerts():
    rows, scores = scored([f"h{n}" for n in range(200)], range(200))
    burst = rows[[0] * 9].with_columns(pl.Series("id.resp_h", list("rstuvwxyz")))
    found = threshold_within(pl.concat([burst, rows]), np.append([500.0] * 9, scores), 4)
    assert found == 197


def test_in_little_time_two_hidden_attacks_do_not_raise_the_threshold():
    rows, scores = scored(["a"] * 200, np.linspace(0, 1, 200))
    clean = threshold_within(rows, scores, 0.5)
    scores[-2:] = 50
    assert threshold_within(rows, scores, 0.5) == clean
    assert 1 < clean < threshold_within(rows, scores, 0.3) < 2


def test_as_long_again_gives_the_budget_on_average():
    rng, counts = np.random.default_rng(0), []
    for _ in range(25):
        rows, scores = scored(["a"] * 100, rng.random(100))
        counts.append(100 * (1 - threshold_within(rows, scores, 3)))
    assert 2.4 < np.mean(counts) < 3.5
