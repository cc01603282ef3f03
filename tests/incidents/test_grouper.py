from itertools import pairwise

import numpy as np
import pytest

from flowmoth.core.finding import Reason
from flowmoth.core.tally import Tally
from flowmoth.incidents import census
from flowmoth.incidents.grouper import IncidentGrouper
from flowmoth.incidents.incident import BUILTIN_FAMILIES, UNUSUAL

A, B, C, X, Y = "10.0.0.1", "10.0.0.2", "10.0.0.3", "192.0.2.1", "2001:db8::1"


def grouped(frame, **options):
    grouper = IncidentGrouper(options.pop("tally", Tally()), **options)
    return grouper.push(frame) + grouper.flush()


def test_incidents_gather_by_source_or_by_target_but_never_chain(alerts):
    pairs = [(A, X), (B, X), (B, X), (B, Y), (B, C), (A, X)]
    found = grouped(alerts(*((t, "flood", *pair, 80) for t, pair in enumerate(pairs))))
    assert {(i.sources, i.targets, i.connections) for i in found} == {
        ((A, B), (X,), 4),
        ((B,), (Y, C), 2),
    }


def test_families_ports_and_sweepers_stay_apart(alerts):
    frame = alerts(
        (0, "beacon", A, X, 80),
        (1, "beacon", B, X, 81),
        (2, "host sweep", A, X, 80),
        (3, "host sweep", B, X, 80),
        (4, "background scan", A, "192.0.2.1", 1),
        (5, "background scan", B, "192.0.2.200", 2),
    )
    assert sorted(i.connections for i in grouped(frame)) == [1, 1, 1, 1, 2]


def test_an_incident_opens_at_once_and_closes_on_a_quiet_link_under_one_id(alerts):
    grouper = IncidentGrouper(Tally(), lambda alert: [Reason(alert["uid"])], announce=True)
    frame = alerts((0, "port scan", A, X, 1), (3000, "port scan", A, X, 2))
    (opened,) = grouper.push(frame[:1])
    assert grouper.push(frame[1:]) == grouper.advance(6599) == []
    (closed,) = grouper.advance(6600)
    assert (opened.status, closed.status, closed.id) == ("open", "closed", opened.id)
    assert [reason.text for reason in closed.reasons] == ["2 ports on one host in 50 min", "C1"]
    assert closed.uids == ("C1", "C0")
    assert grouper.flush() == []


@pytest.mark.parametrize("limits", [{}, {"max_open": 6}, {"max_entries": 25}])
@pytest.mark.parametrize("seed", range(2))
def test_any_chunking_gives_the_same_incidents_and_loses_no_alert(alerts, seed, limits):
    rng, hosts = np.random.default_rng(seed), [f"10.0.{n % 2}.{n}" for n in range(5)]
    times = np.cumsum(rng.choice([0, 1, 100, 4000], 150, p=[0.3, 0.4, 0.28, 0.02])).tolist()
    frame = alerts(
        *(
            (time, rng.choice([*BUILTIN_FAMILIES, UNUSUAL]), *rng.choice(hosts, 2), port, sure)
            for time in times
            for port, sure in [(int(rng.integers(3)), {"confidence": rng.choice([0.5, 1.0])})]
        )
    )
    tally = Tally()
    whole = grouped(frame, tally=tally, **limits)
    grouper, live = IncidentGrouper(Tally(), announce=True, **limits), []
    for begin, end in pairwise([0, *sorted(rng.integers(1, 150, 12).tolist()), 150]):
        live += grouper.push(frame[begin:end]) + grouper.advance(times[end - 1])
    live += grouper.flush()
    assert [found for found in live if found.status == "closed"] == whole
    assert sorted(i.id for i in live if i.status == "open") == sorted(i.id for i in whole)
    assert sum(found.connections for found in whole) == 150
    assert (tally.total("evicted") > 0) == bool(limits)


def test_an_unusual_incident_that_proves_to_be_a_lead_in_is_merged(alerts):
    lead_in = {"confidence": None, "was_unusual": True}
    frame = alerts(
        (0, UNUSUAL, A, X, 1),
        (1, UNUSUAL, B, Y, 1),
        (2, "port scan", A, X, 1, lead_in),
        (2, "port scan", A, X, 2),
    )
    grouper = IncidentGrouper(Tally(), announce=True)
    first, other = grouper.push(frame[:2])
    closed = {i.family: i for i in grouper.push(frame[2:]) + grouper.flush()}
    assert closed["port scan"].merged == (first.id,)
    assert closed[UNUSUAL].id == other.id


def test_a_lead_in_alone_is_no_incident(alerts):
    assert grouped(alerts((0, "port scan", A, X, 1, {"confidence": None}))) == []


def test_more_sources_than_are_held_are_estimated(alerts, monkeypatch):
    monkeypatch.setattr(census, "MAX_EXACT", 100)
    sources = [f"10.{n // 200}.{n % 200}.1" for n in range(8000)]
    (found,) = grouped(alerts(*((0, "flood", source, X, 80) for source in sources * 2)))
    assert found.source_count == pytest.approx(8000, rel=0.1)
    assert len(found.sources) == 20
    assert "16,000 connections to one host on port 80/tcp from about " in found.reasons[0].text
    assert found.filter == f"ip.addr == {X} && tcp.port == 80"


@pytest.mark.parametrize(
    ("rows", "story", "wanted"),
    [
        (
            [(0, "host sweep", A, X, 0, {"proto": "icmp", "failed": True})] * 2,
            "2 connections to one host by ICMP, 100% unanswered",
            f"ip.addr == {A} && ip.addr == {X} && (icmp || icmpv6)",
        ),
        (
            [(0, "host sweep", A, X, 22), (0, "host sweep", A, B, 22)],
            "2 hosts tried on port 22/tcp",
            f"ip.addr == {A} && (ip.addr == {X} || ip.addr == {B}) && tcp.port == 22",
        ),
        *(
            (
                [(0, family, A, X, 22), (1, family, A, X, 22, {"duration": 10_799})],
                "2 connections to one host on port 22/tcp in 3 h, the longest open for 3 h",
                f"ip.addr == {A} && ip.addr == {X} && tcp.port == 22",
            )
            for family in ("port scan", "password guessing", "flood")
        ),
        (
            [(0, UNUSUAL, A, X, 53, {"orig_bytes": 2_500_000}), (300, UNUSUAL, A, Y, 53)],
            "2 connections to 2 hosts on port 53/tcp in 5 min, 2.5 MB sent, 0 bytes received",
            f"ip.addr == {A} && (ip.addr == {X} || ipv6.addr == {Y}) && tcp.port == 53",
        ),
        (
            [(0, "flood", "x || frame", X, 9, {"orig_pkts": 9000, "duration": 3, "proto": "udp"})],
            "one connection to one host on port 9/udp in 3 s, 9,000 packets at 3,000 a second",
            f"ip.addr == {X} && udp.port == 9",
        ),
    ],
)
def test_the_story_and_the_filter(alerts, rows, story, wanted):
    (found,) = grouped(alerts(*rows))
    assert (found.reasons[0].text, found.filter) == (story, wanted)
    assert found.to_dict()["reasons"][0]["text"] == story
