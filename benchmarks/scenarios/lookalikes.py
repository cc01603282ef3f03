"""Ordinary traffic that resembles an attack. Each takes a generator and gives drafts."""

import numpy as np

from benchmarks.scenarios.parts import (
    DESK,
    HOUR,
    OUTSIDER,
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
    rounds,
    scattered,
    sessions,
    text,
    timer,
)
from flowmoth.simulate.records import address, choose, draft


def busy_server(port, clients, rate, spread=0.8, failing=0.03, **fields):
    def make(rng):
        count = 100 * rate
        orig = rng.choice(scattered(rng, clients) if clients > 100 else SUBNET[:clients], count)
        states = choose(rng, count, {"SF": 1 - failing, "S0": failing})
        times = random_times(rng, count, 100)
        sizes = 600, 6000, 0.3, spread
        return [sessions(rng, times, orig, SERVER, port, *sizes, conn_state=states, **fields)]

    return make


def busy_client(port, hosts, count, failing, size=900, **fields):
    def make(rng):
        resp = rng.choice(scattered(rng, hosts), count)
        states = choose(rng, count, {"SF": 1 - failing, "S0": failing})
        times, sizes = random_times(rng, count, HOUR), (size, 4 * size, 0.3, 0.5)
        return [sessions(rng, times, DESK, resp, port, *sizes, conn_state=states, **fields)]

    return make


def blocked_quic(rng):
    """A firewall drops UDP, so the browser tries each of a provider's hosts again by TCP."""
    times, hosts = random_times(rng, 300, HOUR), OUTSIDER + rng.integers(60, size=300)
    tried = draft(times, orig=DESK, resp=hosts, port=443, conn_state="S0", orig_bytes=3750, **UDP)
    return [tried, sessions(rng, times + 0.3, DESK, hosts, 443, 1500, 9000, spread=1)]


def file_sharing(rng):
    peers, times = scattered(rng, 1500), random_times(rng, 1500, HOUR)
    usual = rng.choice([6881, 51413, 40000], 1500, p=[0.6, 0.3, 0.1])
    ports = np.where(rng.random(1500) < 0.3, usual, rng.integers(1025, 65536, 1500))
    states = choose(rng, 1500, {"SF": 0.3, "S0": 0.7})
    return [
        probes(rng, times, DESK, peers, ports, answered=0.2),
        sessions(rng, times, DESK, peers, ports, 100, 300, conn_state=states, **UDP),
        probes(rng, times[::3], peers[::3], DESK, 51413),
        *(
            sessions(rng, 600 + timer(rng, 60, HOUR / 2, 0.1), DESK, peer, port, 68, 68)
            for peer, port in zip(peers[:5], ports[:5].tolist(), strict=True)
        ),
    ]


def monitor(hosts, interval, port, sent, received, down=0.05, **fields):
    def make(rng):
        times, resp = rounds(rng, SUBNET[:hosts], interval, min(30 * interval, 2 * HOUR))
        dead = np.isin(resp, rng.choice(SUBNET[:hosts], int(down * hosts), replace=False))
        if port is None:
            return [pings(times, SERVER, resp, ~dead)]
        states = np.where(dead, "S0", "SF")
        sizes = sent, received, 0.1
        return [sessions(rng, times, SERVER, resp, port, *sizes, conn_state=states, **fields)]

    return make


def checks_of_many_ports(rng):
    ports = np.array([21, 22, 25, 53, 80, 110, 143, 443, 465, 587, 993, 995, 3306, 5432, 8080])
    times, port = rounds(rng, ports, 60, HOUR)
    states = np.where(np.isin(port, ports[-3:]) | (times > HOUR / 2), "REJ", "SF")
    return [draft(times, orig=DESK, resp=SERVER, port=port, conn_state=states, duration=0.01)]


def lost_domain_controller(rng):
    usual, rare = [53, 88, 135, 389, 445], [123, 137, 138, 139, 464, 636, 3268]
    ports = rng.choice(usual + rare, 400, p=[0.186] * 5 + [0.01] * 7)
    return [probes(rng, random_times(rng, 400, HOUR), DESK, SERVER, ports, conn_state="S0")]


def checks_and_a_login(rng):
    checks = sessions(rng, timer(rng, 30, 2 * HOUR), DESK, SERVER, 22, 25, 40, seconds=0.02)
    return [checks, sessions(rng, np.array([HOUR]), DESK, SERVER, 22, 9000, 60_000, seconds=200)]


def site_outage(rng):
    times, resp = rounds(rng, SUBNET[:40], 120, HOUR)
    return [pings(times, SERVER, resp, times < HOUR / 2)]


def polling(interval, resp, port, sent, received, seconds=0.2, hosts=1, **fields):
    def make(rng):
        times, orig = rounds(rng, SUBNET[:hosts], interval, min(100 * interval, 4 * HOUR))
        return [sessions(rng, times, orig, resp, port, sent, received, seconds, **fields)]

    return make


def random_calls(pause, port, sent=700, received=4000, seconds=0.3, resp=OUTSIDER, spread=0.02):
    def make(rng):
        span = min(600 * pause, 5 * HOUR)
        times = random_times(rng, int(span / pause), span)
        return [sessions(rng, times, DESK, resp, port, sent, received, seconds, spread)]

    return make


def passive_ftp(rng):
    times, ports = random_times(rng, 300, 60), rng.integers(20_000, 60_000, 300)
    control = sessions(rng, np.zeros(1), DESK, OUTSIDER, 21, 9000, 20_000, seconds=61)
    return [control, sessions(rng, times, DESK, OUTSIDER, ports, 8000, 0, spread=1)]


def camera_uploads(rng):
    times = timer(rng, 30, HOUR, 0.01)
    ports = rng.integers(20_000, 60_000, len(times))
    return [
        sessions(rng, times, DESK, SERVER, 21, 110, 420, seconds=2.5),
        sessions(rng, times + 0.3, DESK, SERVER, ports, 90_000, 0, seconds=0.5, spread=0.2),
    ]


def traceroute(rng):
    times, ports = random_times(rng, 90, 20), 33434 + np.arange(90)
    return [probes(rng, times, DESK, OUTSIDER, ports, conn_state="S0", orig_bytes=32, **UDP)]


def lone_replies(rng):
    """The sensor sees only one direction of a host's lookups."""
    times, ports = random_times(rng, 400, 300), rng.integers(1024, 65536, 400)
    fields = UDP | {"orig_port": 53, "conn_state": "S0", "orig_bytes": 120}
    return [draft(times, orig=SERVER, resp=DESK, port=ports, **fields)]


def discovery_answers(rng):
    """A device answers each multicast search at the port from which it was asked."""
    times, ports = random_times(rng, 300, HOUR), rng.integers(49152, 65536, 300)
    fields = UDP | {"orig_port": 1900, "conn_state": "S0", "orig_bytes": 320}
    return [draft(times, orig=SERVER, resp=DESK, port=ports, **fields)]


def one_way(resp, port, count, size, seconds=0.0):
    def make(rng):
        fields = UDP | {"conn_state": "S0", "orig_bytes": size, "duration": seconds}
        orig, times = rng.choice(SUBNET, count), random_times(rng, count, 60)
        return [draft(times, orig=orig, resp=resp, port=port, **fields)]

    return make


def morning_rush(rng):
    times = random_times(rng, 1500, 120)
    visits = sessions(rng, times, rng.choice(SUBNET, 1500), SERVER, 80, 500, 9000, spread=1)
    return [quiet_hours(rng), visits]


def automation(rng):
    times, resp = rounds(rng, SUBNET[:40], 6, 60)
    return [sessions(rng, times, DESK, resp, 22, 9000, 7000, seconds=1.5, spread=0.7)]


def block_list(rng):
    names = [
        f"{'.'.join(text(ip).split('.')[::-1])}.bl.lists.example" for ip in scattered(rng, 900)
    ]
    return [lookups(random_times(rng, 900, HOUR), names, exists=rng.random(900) < 0.1)]


def antivirus_lookups(domain, hosts):
    def make(rng):
        names = ([f"{word}.{domain}" for word in random_words(rng, 80, 40)] for _ in range(hosts))
        times = random_times(rng, 80, HOUR)
        return [lookups(times, own, orig=host) for host, own in zip(SUBNET, names, strict=False)]

    return make


def content_network(rng):
    times, servers = random_times(rng, 200, HOUR), scattered(rng, 200)
    names = [f"{word}.edge.videos.example" for word in random_words(rng, 200, 20)]
    return [
        lookups(times, names, servers),
        sessions(rng, times + 0.1, DESK, servers, 443, 900, 9e4, spread=1),
    ]


def mail_server(rng):
    """It takes spam from made-up senders, looks their domains up, and delivers the site's mail."""
    times = random_times(rng, 200, HOUR)
    senders = [f"{word}.com" for word in random_words(rng, 200, 12)]
    return [
        sessions(rng, times, scattered(rng, 200), DESK, 25, 5000, 400, spread=1),
        lookups(times, senders, kind="MX", exists=rng.random(200) < 0.4),
        sessions(rng, times + 9, DESK, scattered(rng, 200), 25, 9000, 500, spread=1),
    ]


def windows_domain(rng):
    guid = "".join(random_words(rng, 1, 36))
    records = [
        f"_{name}._tcp.{place}"
        for name in ("ldap", "kerberos", "gc")
        for place in ("dc._msdcs", "default-first-site-name._sites", f"{guid}.domains._msdcs")
    ]
    suffixed = [f"www.{word}.com" for word in random_words(rng, 60, 10)]
    names = [f"{name}.corp.example" for name in (*records, *suffixed, *random_words(rng, 30, 11))]
    times = timer(rng, 5400, 3 * 24 * HOUR, 0.3)
    ports, sent = (
        np.tile([88, 389, 135, 49667, 445], len(times)),
        np.tile([300, 2000, 300, 3000, 6000], len(times)),
    )
    return [
        lookups(random_times(rng, len(names), HOUR), names, exists=False),
        lookups(times, "dc1.corp.example", SERVER),
        sessions(rng, np.repeat(times, 5), DESK, SERVER, ports, sent, 4000),
    ]


def browser_probes(rng):
    words = random_words(rng, 90, 11)
    names = [*words, *(f"{word}.lan" for word in words)]
    return [lookups(random_times(rng, 180, 8 * HOUR), names, exists=False), *browsing(rng, 8)]


def transfers(hosts, resp, port, sent, seconds=600):
    return lambda rng: [
        sessions(
            rng, random_times(rng, hosts, HOUR), SUBNET[:hosts], resp, port, sent, 9e4, seconds
        )
    ]


def after_an_old_connection(make):
    """A log holds connections that began long before it did."""
    return lambda rng: [
        *make(rng),
        sessions(rng, np.array([-24 * HOUR]), SUBNET[200], SERVER, 22, 900, 900, 25 * HOUR),
    ]


def scraping(rng):
    times, hosts = rounds(rng, address("172.17.0.1") + np.arange(20), 30, 2 * HOUR)
    return [sessions(rng, times, address("172.16.0.5"), hosts, 9182, 250, 30_000)]


def uptime_checks(rng):
    times, monitors = rounds(rng, scattered(rng, 20), 60, 3 * HOUR)
    return [sessions(rng, times, monitors, SERVER, 443, 900, 6000)]


LOOKALIKES = {
    "a vendor, after an old connection": after_an_old_connection(
        polling(120, OUTSIDER, 443, 1300, 4000, hosts=40)
    ),
    "a relay, after an old connection": after_an_old_connection(busy_client(25, 500, 1000, 0.2)),
    "metrics scraped across networks": scraping,
    "uptime checks from outside": uptime_checks,
    "a queue in another network": transfers(3, address("192.168.0.9"), 5672, 9e4, 10 * HOUR),
    "a block list": block_list,
    "a known antivirus's look-ups": antivirus_lookups("avqs.mcafee.com", 1),
    "a lesser antivirus on every desk": antivirus_lookups("hashes.scanner.example", 15),
    "a content network": content_network,
    "a mail server": mail_server,
    "a Windows domain": windows_domain,
    "a browser's random probes": browser_probes,
    "a backup to a known cloud": named("content.dropboxapi.com", transfers(1, OUTSIDER, 443, 9e8)),
    "backups to a file server": transfers(8, SERVER, 445, 9e8),
    "a push channel, open all day": transfers(1, OUTSIDER, 5228, 9000, seconds=20 * HOUR),
    "a remote desktop": transfers(1, SERVER, 3389, 9e5, seconds=6 * HOUR),
    "a busy web server": busy_server(443, 1000, 40),
    "a proxy's backend": busy_server(8080, 1, 40),
    "a proxy's like requests": busy_server(443, 1, 25, spread=0.02),
    "a busy database": busy_server(3306, 3, 20, spread=0.05),
    "a busy resolver": busy_server(53, 100, 50, **UDP),
    "a resolver that is down": busy_server(53, 50, 15, failing=1, **UDP),
    "a busy SSH gateway": busy_server(22, 100, 2),
    "a morning rush": morning_rush,
    "a recursive resolver": busy_client(53, 1500, 3000, 0.1, size=50, **UDP),
    "a mail relay": busy_client(25, 500, 1000, 0.2),
    "a web crawler": busy_client(80, 2000, 2500, 0.25),
    "browsing in an outage": busy_client(443, 150, 900, 1),
    "browsing with QUIC blocked": blocked_quic,
    "a pool of time servers, blocked": busy_client(123, 60, 300, 1, size=48, **UDP),
    "file sharing": file_sharing,
    "pings of 200 hosts": monitor(200, 600, None, 0, 0, down=0.1),
    "SNMP polls of 60 hosts": monitor(60, 60, 161, 90, 400, **UDP),
    "TCP checks of 100 hosts": monitor(100, 300, 443, 0, 0),
    "SSH banner checks": monitor(10, 30, 22, 25, 40),
    "web checks of 8 hosts": monitor(8, 30, 80, 150, 900),
    "checks of 15 ports of a server that fails": checks_of_many_ports,
    "SSH checks and a login": checks_and_a_login,
    "an unreachable domain controller": lost_domain_controller,
    "a monitored site goes down": site_outage,
    "a health check": polling(10, SERVER, 8080, 120, 200),
    "NTP": polling(64, OUTSIDER, 123, 48, 48, **UDP),
    "DNS on a timer": polling(60, OUTSIDER, 53, 40, 90, **UDP),
    "DHCP": polling(300, SERVER, 67, 300, 300, orig_port=68, **UDP),
    "a VPN's keep-alive": polling(120, OUTSIDER, 7443, 148, 92, orig_port=50_000, **UDP),
    "an update check every 15 min": named(
        "updates.mozilla.org", polling(900, OUTSIDER, 443, 1300, 4000)
    ),
    "a connectivity check every 5 min": named(
        "connectivity-check.ubuntu.com", polling(300, OUTSIDER, 80, 87, 148)
    ),
    "40 desks poll for updates": polling(120, OUTSIDER, 443, 1300, 4000, hosts=40),
    "a long poll": named("notify.dropbox.com", polling(56, OUTSIDER, 443, 1300, 4000, seconds=55)),
    "a mail client": polling(60, OUTSIDER, 993, 800, 5000),
    "a copy by SSH every minute": polling(60, SERVER, 22, 3300, 3100, seconds=0.4),
    "a fetch by SSH every 2 min": polling(120, OUTSIDER, 22, 3500, 9000, seconds=2),
    "API calls, 2 a second": random_calls(0.5, 443),
    "API calls, one in 3 s": random_calls(3, 443),
    "API calls, one in 15 s": random_calls(15, 443),
    "API calls, one in 90 s": random_calls(90, 443),
    "API calls, one in 5 min": random_calls(300, 443, 300, 900),
    "API calls, one in 10 min": random_calls(600, 443, 300, 900),
    "an application inside the network": random_calls(2, 9000, resp=SERVER),
    "work by SSH": random_calls(120, 22, 6000, 30_000, 40, spread=1.2),
    "automation by SSH": automation,
    "passive FTP": passive_ftp,
    "a camera's uploads by FTP": camera_uploads,
    "a traceroute": traceroute,
    "replies without their requests": lone_replies,
    "a log server": one_way(SERVER, 514, 2500, 300),
    "discovery by multicast": one_way(address("239.255.255.250"), 1900, 1500, 400),
    "a television stream": one_way(address("239.1.1.1"), 1234, 1, 900e6, seconds=600),
    "answers to discovery": discovery_answers,
}
