"""Attacks, by the family that should name them. Each takes a generator and gives drafts."""

import numpy as np

from benchmarks.scenarios.parts import (
    DAY,
    DESK,
    HOUR,
    OUTSIDER,
    PING,
    SERVER,
    SUBNET,
    UDP,
    browsing,
    lookups,
    named,
    pings,
    probes,
    quiet_hours,
    random_times,
    random_words,
    scattered,
    sessions,
    timer,
)
from flowmoth.simulate.records import choose, draft


def port_scan(count, pause, **fields):
    def make(rng):
        ports = 1 + rng.choice(10_000, count, replace=False)
        times = timer(rng, pause, (count + 0.5) * pause, 0.3)
        return [probes(rng, times, OUTSIDER, SERVER, ports, **fields)]

    return make


def scan_by_a_client(rng):
    visits = sessions(rng, random_times(rng, 900, HOUR), OUTSIDER, SERVER, 443, 900, 9e3, spread=1)
    return [visits, *port_scan(60, 50)(rng)]


def sweep(count, pause, port, neighbours=True, **fields):
    def make(rng):
        hosts = SUBNET[:count] if neighbours else scattered(rng, count)
        times = timer(rng, pause, (count + 0.5) * pause, 0.3)
        return [probes(rng, times, DESK, hosts, port, **fields)]

    return make


def ping_sweep(count, pause, alive):
    def make(rng):
        times = timer(rng, pause, (count + 0.5) * pause, 0.3)
        return [quiet_hours(rng), pings(times, DESK, SUBNET[:count], rng.random(count) < alive)]

    return make


def sweep_of_five_ports(rng):
    hosts, ports = np.repeat(SUBNET[:8], 5), np.tile([22, 80, 443, 445, 3389], 8)
    return [probes(rng, random_times(rng, 40, 30), DESK, hosts, ports, answered=0.15)]


def flood(count, rate, sources=1, port=80, **fields):
    def make(rng):
        orig = rng.choice(scattered(rng, sources), count)
        ports = rng.integers(1024, 65536, count) if port is None else port
        times = random_times(rng, count, count / rate)
        attack = draft(times, orig=orig, resp=SERVER, port=ports, **{"conn_state": "S0"} | fields)
        return [attack]

    return make


def request_flood(sources, spread):
    def make(rng):
        orig, times = rng.choice(scattered(rng, sources), 3000), random_times(rng, 3000, 50)
        attack = sessions(rng, times, orig, SERVER, 80, 300, 11_000, spread=spread)
        return [quiet_hours(rng), attack]

    return make


def held_connections(rng):
    return [sessions(rng, random_times(rng, 400, 20), OUTSIDER, SERVER, 80, 300, 0, seconds=90)]


def guessing(port, count, pause, sent, received, seconds, dropped=0.0):
    def make(rng):
        states = choose(rng, count, {"SF": 1 - dropped, "REJ": dropped})
        times = random_times(rng, count, count * pause)
        sizes = sent, received, seconds, 0.03
        return [sessions(rng, times, OUTSIDER, SERVER, port, *sizes, conn_state=states)]

    return make


def spraying(rng):
    hosts = np.repeat(SUBNET[:60], 3)
    return [sessions(rng, random_times(rng, 180, 600), DESK, hosts, 22, 1300, 2100, seconds=3)]


def beacon(interval, jitter, port, hours=3.0, spread=0.02, size=600, resp=OUTSIDER, **fields):
    def make(rng):
        times = timer(rng, interval, hours * HOUR, jitter)
        return [sessions(rng, times, DESK, resp, port, size, 2 * size, spread=spread, **fields)]

    return make


def office_hours_beacon(interval, jitter, days):
    def make(rng):
        times = timer(rng, interval, days * DAY, jitter)
        return [sessions(rng, times[times % DAY < 14 * HOUR], DESK, OUTSIDER, 443, 600, 1200)]

    return make


def beacon_in_bursts(rng):
    times = (timer(rng, 300, 4 * HOUR, 0.2)[:, None] + [0, 2, 5]).ravel()
    return [sessions(rng, times, DESK, OUTSIDER, 443, 600, 1200)]


def beacon_that_changes_pace(rng):
    paces = [timer(rng, interval, 3 * HOUR, 0.2) for interval in (200, 10, 60)]
    times = np.concatenate([3 * HOUR * place + pace for place, pace in enumerate(paces)])
    return [sessions(rng, times, DESK, OUTSIDER, 443, 600, 1200)]


def ping_stream(count, seconds, size):
    def make(rng):
        fields = PING | {
            "orig_bytes": count * size,
            "resp_bytes": count * size,
            "duration": seconds,
        }
        return [draft(np.zeros(1), orig=DESK, resp=OUTSIDER, **fields)]

    return make


def changing_addresses(count):
    def make(rng):
        times = timer(rng, 120, 4 * HOUR, 0.2)
        return [
            sessions(
                rng, times, DESK, rng.choice(scattered(rng, count), len(times)), 443, 600, 1200
            )
        ]

    return make


def under_cover(make, hours=4):
    return lambda rng: [*make(rng), *browsing(rng, hours)]


def beacon_by_lookups(rng):
    return [lookups(timer(rng, 60, 4 * HOUR, 0.3), "a1b2.updates.example", 0)]


def tunnel(count, seconds, length, name="{}.t.relay.example", **fields):
    def make(rng):
        names = [name.format(word) for word in random_words(rng, count, length)]
        return [lookups(random_times(rng, count, seconds), names, **fields)]

    return make


def generator(count, seconds):
    def make(rng):
        names = [f"{word}.com" for word in random_words(rng, count, 14, "bcdfghjklmnpqrstvwxz")]
        return [lookups(random_times(rng, count, seconds), names, exists=False)]

    return make


def one_session(resp, port, sent, received, seconds):
    return lambda rng: [
        sessions(rng, np.array([3 * HOUR]), DESK, resp, port, sent, received, seconds)
    ]


def upload_in_pieces(rng):
    return [sessions(rng, random_times(rng, 300, 4 * HOUR), DESK, OUTSIDER, 443, 2e5, 3000)]


def ftp_upload(active):
    def make(rng):
        times, ports = random_times(rng, 200, 900), 50_000 + np.arange(200)
        if active:
            return [sessions(rng, times, OUTSIDER, DESK, ports, 0, 4e5, orig_port=20)]
        return [sessions(rng, times, DESK, OUTSIDER, ports, 4e5, 0)]

    return make


def together(*makes):
    return lambda rng: [part for make in makes for part in make(rng)]


def readers_of(server):
    return lambda rng: [
        sessions(rng, random_times(rng, 9, HOUR), SUBNET[20:29], server, 445, 4000, 9000)
    ]


def outbreak(hosts):
    def make(rng):
        return [
            sessions(rng, timer(rng, 60, HOUR, 0.2), host, OUTSIDER, 443, 600, 1200)
            for host in SUBNET[:hosts]
        ]

    return make


def remote_service(rng):
    ports, sent = np.array([445, 135, 49670]), np.array([400_000, 500, 4000])
    return [sessions(rng, np.arange(3.0), DESK, SUBNET[5], ports, sent, 2500)]


def spam(rng):
    return [sessions(rng, random_times(rng, 80, 900), DESK, scattered(rng, 80), 25, 3000, 400)]


def guessing_by_many(rng):
    return [
        sessions(
            rng, random_times(rng, 120, 2 * HOUR), scattered(rng, 120), SERVER, 22, 1200, 1900, 4
        )
    ]


_DATAGRAMS = UDP | {"conn_state": "S0", "orig_bytes": 20}

ATTACKS = {
    "port scan": {
        "1,000 ports at once": port_scan(1000, 0.002),
        "20 ports at once": port_scan(20, 0.05),
        "a port every 15 s": port_scan(100, 15),
        "a port every 5 min": port_scan(40, 300),
        "a port every 2 h": port_scan(40, 2 * HOUR),
        "FIN probes": port_scan(200, 0.1, conn_state="SH"),
        "ACK probes": port_scan(200, 0.1, conn_state="OTH"),
        "SYN probes from port 53": port_scan(100, 0.1, orig_port=53),
        "UDP, a port a second": port_scan(100, 1, **_DATAGRAMS),
        "every port open": port_scan(200, 0.02, answered=1),
        "by a busy client": scan_by_a_client,
    },
    "host sweep": {
        "SMB, a whole subnet": sweep(254, 0.02, 445),
        "SSH, 20 hosts": sweep(20, 0.1, 22, answered=0.2),
        "RDP, a host every 3 min": sweep(60, 180, 3389),
        "SMB, a host every 2 h": sweep(40, 2 * HOUR, 445),
        "web, a whole subnet": sweep(254, 0.1, 80, answered=0.2),
        "web, a host a minute": sweep(100, 60, 443, answered=0.1),
        "SNMP, a whole subnet": sweep(254, 0.1, 161, **_DATAGRAMS),
        "telnet, scattered": sweep(60, 20, 23, neighbours=False),
        "an odd port, scattered": sweep(200, 2, 5555, neighbours=False),
        "web, scattered": sweep(400, 0.5, 80, neighbours=False),
        "DNS, scattered": sweep(400, 0.1, 53, neighbours=False, **_DATAGRAMS),
        "five ports on eight hosts": sweep_of_five_ports,
        "pings, few hosts alive": ping_sweep(254, 0.05, alive=0.1),
        "pings, all hosts alive": ping_sweep(200, 0.05, alive=1),
        "pings, a host every 2 min": ping_sweep(60, 120, alive=0.2),
    },
    "flood": {
        "SYN, 15 a second": flood(1500, 15),
        "SYN, half a second": flood(400, 800),
        "SYN, ten seconds": flood(300, 30),
        "SYN, forged sources": flood(2000, 300, sources=2000),
        "SYN, 50 sources": flood(2000, 60, sources=50),
        "SYN, answered": flood(2000, 300, sources=2000, conn_state="S1"),
        "ACK": flood(2000, 300, conn_state="OTH"),
        "UDP, random ports": flood(5000, 200, port=None, orig_bytes=1024, **UDP),
        "UDP, to a resolver": flood(4000, 400, 100, port=53, orig_bytes=40, **UDP),
        "UDP, one flow": flood(1, 1, orig_bytes=60e6, duration=20, **UDP),
        "NTP reflection": flood(600, 50, 400, port=None, orig_port=123, orig_bytes=4400, **UDP),
        "pings": lambda rng: [pings(np.zeros(1), OUTSIDER, SERVER, True, size=20e6)],
        "web requests, one source": request_flood(1, 0.01),
        "web requests, 60 sources": request_flood(60, 0.5),
        "web requests held open": held_connections,
    },
    "password guessing": {
        "SSH, 4 tasks": guessing(22, 60, 3, 1900, 2700, 11),
        "SSH, many dropped": guessing(22, 200, 0.5, 1500, 2100, 3, dropped=0.4),
        "SSH, one an hour": guessing(22, 40, HOUR, 1200, 1900, 4),
        "SSH, one every 2 min": guessing(22, 60, 120, 1200, 1900, 4),
        "SSH, refused at once": guessing(22, 200, 10, 1200, 1900, 0.4),
        "SSH, three tries on each of 60 hosts": spraying,
        "SSH, one try from each of many sources": guessing_by_many,
        "RDP": guessing(3389, 80, 15, 1800, 2000, 2),
        "FTP": guessing(21, 50, 2, 40, 110, 3),
        "FTP, one a minute": guessing(21, 60, 60, 40, 110, 3),
        "telnet": guessing(23, 50, 8, 90, 350, 9),
        "VNC": guessing(5900, 100, 1, 29, 60, 0.1),
        "POP3": guessing(110, 200, 0.7, 40, 110, 2),
        "MySQL": guessing(3306, 300, 0.2, 90, 180, 0.05),
        "SMB": guessing(445, 300, 0.3, 750, 650, 0.05),
    },
    "beacon": {
        "60 s": beacon(60, 0, 443, size=1800),
        "60 s, 20% jitter, 20 min long": beacon(60, 0.2, 443, hours=1 / 3),
        "60 s, 50% jitter": beacon(60, 0.5, 80),
        "30 s, 70% jitter": beacon(30, 0.7, 443),
        "5 min, 20% jitter": beacon(300, 0.2, 443, size=1800),
        "10 min, 20% jitter": beacon(600, 0.2, 443, hours=8),
        "10 min, an odd port": beacon(590, 0.03, 4444),
        "3 s, 20% jitter": beacon(3, 0.2, 8080, hours=0.2),
        "1 s": beacon(1.05, 0.02, 443, hours=0.1),
        "3 min, sizes vary": beacon(180, 0.2, 80, spread=0.4, size=250),
        "45 s, padded": beacon(45, 0.3, 443, spread=0.4, size=2500),
        "UDP": beacon(90, 0.1, 7777, size=80, **UDP),
        "server gone": beacon(120, 0.1, 443, conn_state="S0"),
        "refused every 5 s": beacon(5, 0.9, 6667, hours=0.3, conn_state="REJ"),
        "inside the network, 35% jitter": beacon(60, 0.35, 8443, resp=SERVER),
        "1 s, 50% jitter": beacon(1, 0.5, 443, hours=4),
        "2 s, 50% jitter": beacon(2, 0.5, 443, hours=2),
        "5 min, exact": beacon(300, 0, 443),
        "1 h, 50% jitter": beacon(HOUR, 0.5, 443, hours=24),
        "4 h, 50% jitter": beacon(4 * HOUR, 0.5, 443, hours=7 * 24),
        "30 min, off at night": office_hours_beacon(1800, 0.3, 3),
        "4 h, off at night": office_hours_beacon(4 * HOUR, 0.1, 7),
        "three connections each time": beacon_in_bursts,
        "its pace is changed": beacon_that_changes_pace,
        "from a host that also scans": together(
            beacon(60, 0.2, 4444),
            lambda rng: [probes(rng, timer(rng, 0.2, 200), DESK, SERVER, 1 + np.arange(1000))],
        ),
        "from 20 hosts": outbreak(20),
        "by TCP on NTP's port": beacon(60, 0.2, 123),
        "by ICMP": lambda rng: [pings(timer(rng, 120, 3 * HOUR, 0.2), DESK, OUTSIDER, True)],
        "by DNS, direct": under_cover(beacon(30, 0.3, 53, size=50, **UDP)),
        "by DNS, through a resolver": under_cover(beacon_by_lookups),
        "five addresses at random": under_cover(changing_addresses(5)),
        "a new address each time": under_cover(changing_addresses(2000)),
        "one name, changing addresses": under_cover(named("c2.example", changing_addresses(40))),
        "on shared hosting": named("d1x9.cloudfront.net", beacon(300, 0.2, 443)),
        "by dynamic DNS": named("x9q.duckdns.org", beacon(300, 0.2, 443)),
    },
    "dns tunnel": {
        "fast": tunnel(3000, 600, 60, kind="TXT"),
        "direct": tunnel(300, 600, 60, resp=OUTSIDER),
        "40 names in 3 h": under_cover(tunnel(40, 3 * HOUR, 24)),
        "under a two-letter label": tunnel(300, 600, 34, "{}.ns.relay.example"),
        "direct, with no domain": tunnel(300, 600, 60, "dnscat.{}", resp=OUTSIDER),
        "direct, under a borrowed domain": tunnel(300, 600, 60, "{}.microsoft.com", resp=OUTSIDER),
        "short names": tunnel(600, HOUR, 6),
    },
    "domain generation": {
        "a burst": under_cover(generator(100, 300)),
        "three an hour": generator(70, DAY),
    },
    "long connection": {
        "a shell on an odd port": one_session(OUTSIDER, 4444, 9000, 7000, 5 * HOUR),
        "a ping every 20 s for a day": ping_stream(4320, DAY, 56),
        "to a bare address": under_cover(one_session(OUTSIDER, 443, 9000, 7000, 9 * HOUR)),
    },
    "upload": {
        "30 MB at once": one_session(OUTSIDER, 443, 30e6, 9000, 200),
        "passive FTP": ftp_upload(active=False),
        "active FTP": ftp_upload(active=True),
        "in pieces": under_cover(named("drop.example", upload_in_pieces)),
    },
    "lateral movement": {
        "a file and a service": remote_service,
        "into a file server": together(remote_service, readers_of(SUBNET[5])),
        "WinRM": one_session(SUBNET[5], 5985, 60_000, 90_000, 300),
    },
    "mass mailing": {"80 servers": under_cover(spam)},
}
