from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from flowmoth.core.site import Site
from flowmoth.errors import ModelError
from flowmoth.models import usual_hours
from flowmoth.models.scorers.protocol import ScorerState
from flowmoth.models.usual_hours import HOUR_SCALES, UsualHours

PORTS = pl.DataFrame({"source": ["h0", "h1"], "port_code": [22, 445]})


def random_hours(seed, hosts, count):
    rng = np.random.default_rng(seed)
    amounts = {
        name: (scale.slight * rng.lognormal(0, 1.5, count)).astype(np.float32)
        for name, scale in HOUR_SCALES.items()
    }
    sources = [f"h{row % hosts}" for row in range(count)]
    return pl.DataFrame({"source": sources, "hour": np.arange(count) // hosts, **amounts})


@pytest.fixture(scope="module")
def usual():
    return replace(UsualHours.of(random_hours(0, 5, 60), PORTS, Site()), threshold=1.5)


def plain_distance(usual, past, hour, gap):
    point = usual.scaled(np.array([hour[name] for name in HOUR_SCALES]))
    rows = usual.scaled(past.select(list(HOUR_SCALES)).to_numpy())
    past = past.with_columns(far=np.sqrt((np.maximum(point - rows, 0) ** 2).sum(axis=1)))
    others = past.filter(pl.col("source") != hour["source"])
    peers = others.group_by("source").agg(pl.min("far"))["far"].bottom_k(2).mean()
    own = past.filter(source=hour["source"])
    if own.is_empty():
        return peers
    nearest = own.filter((pl.col("hour") - hour["hour"]).abs() > gap)["far"].bottom_k(3).to_numpy()
    distance, trust = np.average(nearest, weights=1 / (1 + nearest)), len(own) / (len(own) + 3)
    return trust * distance + (1 - trust) * min(distance, peers)


@pytest.mark.parametrize("gap", [-1, 2])
def test_the_kernels_agree_with_a_plain_search(usual, gap):
    hours, past = random_hours(1, 7, 28), random_hours(0, 5, 60)
    expected = [plain_distance(usual, past, hour, gap) for hour in hours.iter_rows(named=True)]
    np.testing.assert_allclose(np.expm1(usual.score(hours, gap).score), expected, rtol=1e-5)


def test_less_of_everything_is_no_farther(usual):
    hours = random_hours(1, 7, 200)
    whole, part = (usual.score(hours.with_columns(pl.col(HOUR_SCALES) * s)).score for s in (1, 0.3))
    assert (part <= whole).all()
    assert not usual.score(hours.with_columns(pl.col(HOUR_SCALES) * 0)).score.any()


def test_a_port_is_new_to_its_host_or_else_to_the_network(usual):
    calls = pl.DataFrame({"source": ["h0", "h0", "h9", "h9"], "port_code": [22, 445, 445, 23]})
    new = calls.cast({"port_code": pl.Int32}).select(usual.is_new_port()).to_series()
    assert new.to_list() == [False, True, False, True]


def test_the_hours_are_bounded_and_keep_each_hosts_peaks(monkeypatch):
    monkeypatch.setattr(usual_hours, "MOST_HOURS", 60)
    monkeypatch.setattr(usual_hours, "MOST_HOSTS", 4)
    hours = random_hours(0, 6, 900)
    kept = UsualHours.of(hours, PORTS, Site())
    assert (len(kept.hosts), len(kept.amounts), set(kept.watched)) == (4, 60, {150})
    for host, peaks in zip(kept.hosts, kept.peaks, strict=True):
        assert tuple(peaks) == hours.filter(source=host).select(pl.col(HOUR_SCALES).max()).row(0)


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("counts", lambda counts: counts + 1),
        ("counts", lambda counts: counts + np.array([[-12], [12], [0], [0], [0]])),
        ("counts", lambda counts: counts[1:]),
        ("amounts", lambda amounts: amounts[:, 1:]),
        ("amounts", lambda amounts: amounts * np.nan),
        ("amounts", lambda amounts: -amounts),
        ("ports", lambda ports: ports + 5),
        ("hosts", lambda hosts: [hosts[1], *hosts[1:]]),
        ("hosts", lambda hosts: [7, *hosts[1:]]),
        ("home", lambda home: []),
        ("threshold", lambda threshold: -1),
        ("measures", lambda measures: [measures[0] | {"name": "moods"}, *measures[1:]]),
        ("measures", lambda measures: [measures[0] | {"slight": 0}, *measures[1:]]),
    ],
)
def test_stored_hours_are_distrusted(usual, name, spoil):
    state = usual.to_state()
    assert UsualHours.from_state(state).describe() == usual.describe()
    settings, arrays = dict(state.settings), dict(state.arrays)
    holder = arrays if name in arrays else settings
    holder[name] = spoil(holder[name])
    with pytest.raises(ModelError):
        UsualHours.from_state(ScorerState(settings, arrays))
