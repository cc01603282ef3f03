from collections import defaultdict

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from flowmoth.core.events import Events
from flowmoth.core.tally import Tally
from flowmoth.features.names.claims import ClaimMatcher
from flowmoth.features.rollups import calls
from flowmoth.features.rollups.records import roll_up
from flowmoth.features.rollups.store import RollupStore
from flowmoth.features.rollups.tables import FLOWS, ROLLUPS
from flowmoth.features.subjects.table import peak
from tests.traffic import START, connections

KEY = ["hour", "source", "target", "port"]


@pytest.fixture(scope="module")
def traffic():
    rng, count = np.random.default_rng(0), 4000
    return connections(
        rng.uniform(0, 3 * 3600, count).round(1),
        [f"10.0.0.{n}" for n in rng.zipf(1.5, count) % 40],
        [f"192.0.2.{n}" for n in rng.zipf(2, count) % 9],
        rng.choice([80, 443], count),
        orig_bytes=rng.integers(1, 10**5, count),
        duration=rng.uniform(0, 500, count),
    ).conn


def rolled(rows):
    return roll_up(ClaimMatcher(Tally()).named(Events(conn=rows)))


def comparable(flows):
    """A short list of calls is left as it came."""
    firsts = [
        sorted({call // 4096**3 // 500: call for call in sorted(own, reverse=True)}.values())
        for own in flows["calls"].to_list()
    ]
    return flows.with_columns(calls=pl.Series(firsts)).sort(KEY)


def test_a_rollup_equals_a_plain_count(traffic):
    plain = defaultdict(list)
    for row in traffic.sort("ts").iter_rows(named=True):
        plain[row["ts"] // 3600, row["id.orig_h"], row["id.resp_h"], row["id.resp_p"]].append(row)
    flows = comparable(rolled(traffic)["flows"])
    assert flows.height == len(plain)
    assert flows["calls"].list.len().max() == calls.MOST_CALLS
    for flow in flows.iter_rows(named=True):
        rows = plain[tuple(flow[name] for name in KEY)]
        assert (flow["connections"], flow["start"]) == (len(rows), rows[0]["ts"])
        assert flow["sent"] == sum(row["orig_bytes"] for row in rows)
        assert flow["end"] == max(row["ts"] + row["duration"] for row in rows)
        assert flow["minutes"] == sum({1 << int(row["ts"] % 3600 // 60) for row in rows})
        slots = sorted({int(row["ts"] % 3600 * 2) for row in rows})[: calls.MOST_CALLS]
        kept = pl.select(calls.call_millisecond(pl.lit(pl.Series(flow["calls"]))) // 500)
        assert kept.to_series().to_list() == slots


def test_a_burst_keeps_the_same_calls_wherever_it_is_cut():
    burst = connections(np.arange(50) / 10).conn
    parts = pl.concat(rolled(part)["flows"] for part in (burst[:40], burst[40:]))
    merged, whole = ROLLUPS["flows"].merge(parts), rolled(burst)["flows"]
    assert merged["calls"].list.sort().equals(whole["calls"].list.sort())


def test_a_call_keeps_its_sizes_within_one_percent():
    amounts = pl.DataFrame({"amount": [0, 1, 517, 10**9, None]})
    call = calls.packed_call(
        pl.lit(3_599_999, pl.Int64), *[pl.col("amount")] * 2, pl.col("amount") / 1000
    )
    for read in (calls.call_sent, calls.call_received, lambda c: calls.call_duration(c) * 1000):
        assert amounts.select(read(call)).to_series().to_numpy() == pytest.approx(
            amounts["amount"].to_numpy(), rel=0.01, nan_ok=True
        )


@pytest.mark.parametrize("most_rows", [60, 400, 2000, 10**6])
def test_any_cut_in_any_order_merges_to_the_same(traffic, most_rows):
    whole = comparable(rolled(traffic)["flows"])
    with RollupStore(most_rows=most_rows) as store:
        for piece in traffic.sample(fraction=1, shuffle=True, seed=1).iter_slices(333):
            store.add(rolled(piece))
        cut = store.parts()
        by_source = list(cut.map_sources(lambda part: part["flows"]))
        by_hour = [part["flows"] for part in cut.map_hours(iter)]
        assert (len(by_source) > 1, cut.in_memory) == (most_rows < 10**6, most_rows >= 2000)
        assert bool(cut.losses) == (most_rows == 60)
    for parts, apart in ((by_source, ["source"]), (by_hour, ["hour", "target"])):
        assert_frame_equal(comparable(pl.concat(parts)), whole)
        assert cut.losses or sum(one.n_unique(apart) for one in parts) == whole.n_unique(apart)
    assert not any(segment.path.exists() for segment in store.segments)


def test_what_ended_long_ago_is_forgotten(traffic):
    with RollupStore() as store:
        store.add(rolled(traffic))
        store.flush()
        store.forget(START + 7200)
        (part,) = store.parts().map_sources(dict)
    kept = rolled(traffic)["flows"].filter(pl.col("end") >= START + 7200)
    assert 0 < kept.height == part["flows"].height
    assert part["flows"].schema == FLOWS.schema


def test_the_peak_in_a_window_equals_a_plain_count():
    rng = np.random.default_rng(0)
    rows = pl.DataFrame(
        {"subject": rng.integers(5, size=300), "start": rng.integers(3000, size=300) * 1.0}
    )
    for subject, most in peak(rows, 60, "most").iter_rows():
        times = rows.filter(subject=subject)["start"].to_numpy()
        assert most == max(((times >= time) & (times < time + 60)).sum() for time in times)
