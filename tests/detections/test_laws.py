"""A verdict lasts, and nothing hides."""

import numpy as np
import pytest

from benchmarks.corpus import cases, outcomes
from flowmoth.core.events import Events
from flowmoth.detections.library import load_detections
from tests.traffic import DESK, connections, incidents, lookups, records, timer

HOUR = 3600
SITES = ("www.google.com", "www.wikipedia.org", "www.nytimes.com", "www.bbc.com", "github.com")
PORTS = (22, 25, 113, 389, 853, 993, 1883, 5222, 5938, 6881, 8333, 8883)


def visit(times, name, target, **fields):
    return Events.concat(
        [
            lookups(np.asarray(times) - 0.1, name, answers=target),
            connections(times, DESK, target, service="ssl", **fields),
            records("ssl", times, DESK, target, server_name=name),
        ]
    )


def browsing(rng, hours):
    return [
        visit(
            rng.uniform(0, hours * HOUR, 20),
            name,
            f"151.101.1.{n}",
            resp_bytes=rng.integers(9000, 10**6, 20),
        )
        for n, name in enumerate(SITES)
    ]


@pytest.mark.parametrize("seed", range(3))
def test_later_browsing_takes_no_short_beacon_away(seed):
    rng = np.random.default_rng(seed)
    calls = visit(timer(rng.uniform(20, 120), 15, 0.1, seed), "qzv-calls.com", "45.9.8.7")
    (alone,) = incidents(calls)
    assert alone.id in {one.id for one in incidents(calls, *browsing(rng, rng.uniform(1, 12)))}


@pytest.mark.parametrize("seed", range(2))
def test_a_real_day_takes_no_real_infection_away(public_data, seed):
    infections = [one for one in cases.all_cases() if one.kind == cases.INFECTION]
    day = next(one for one in cases.all_cases() if one.name == "ordinary/desktop-2021")
    drawn = np.random.default_rng(seed).choice(infections, 3, replace=False)
    found = [one for one in drawn if outcomes.outcome(one, one.events, load_detections()).found]
    assert found
    for case in found:
        assert outcomes.outcome(case, outcomes.laid_into(case, day), load_detections()).found


def test_no_chosen_port_hides_a_beacon_or_gigabytes():
    ports = [*PORTS, *np.random.default_rng(0).integers(1, 65536, 8).tolist()]
    steps, expected = [visit([0], SITES[0], "151.101.1.1")], set()
    for n, port in enumerate(ports):
        caller, sender, peer = f"10.1.{n}.5", f"10.2.{n}.5", f"45.9.{n}.7"
        steps.append(connections(timer(60, 200, 0.05, n), caller, peer, port))
        steps.append(
            connections([9, 900], sender, peer, port, orig_bytes=25 * 10**8, duration=400.0)
        )
        expected |= {("beacon", caller), ("upload", sender)}
    assert {(one.family, one.host) for one in incidents(*steps)} >= expected


def test_a_known_service_explains_megabytes_and_only_the_sites_own_explains_gigabytes():
    def uploads(size, **options):
        sent = visit([9], "content.dropboxapi.com", "45.9.8.7", orig_bytes=size, duration=900.0)
        return [one.family for one in incidents(sent, **options)]

    assert (uploads(10**8), uploads(5 * 10**9)) == ([], ["upload"])
    assert uploads(5 * 10**9, domain="content.dropboxapi.com") == []
