import io
import shutil
from dataclasses import replace

import polars as pl
import pytest

from flowmoth.core.finding import Reason
from flowmoth.core.metrics import compare_verdicts
from flowmoth.core.schema import REASON_SCHEMA
from flowmoth.report.terminal import console, render
from flowmoth.triage.incident import Detail, Incident
from flowmoth.triage.overview import Lead, Link, Overview, Story

_QUIET_BROWSER = [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@pytest.fixture(scope="package")
def browser():
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("needs chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=chromium, args=_QUIET_BROWSER)
        yield launched
        launched.close()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def open_report(browser):
    """Opens a file, and fails the test if the page logs an error or asks for anything else."""
    pages, problems = [], []

    def opened(path, **options):
        page, url = browser.new_page(offline=True, **options), path.as_uri()
        page.on("console", lambda message: problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("request", lambda request: request.url == url or problems.append(request.url))
        pages.append(page)
        page.goto(url)
        return page

    yield opened
    for page in pages:
        page.close()
    assert problems == []


@pytest.fixture
def printed():
    """A terminal view as a pipe receives it."""
    return lambda view: render(console(io.StringIO()), view)


@pytest.fixture
def incident():
    """Makes a port scan, with any of its fields changed."""
    sample = {
        "ts": 1709542800.25,
        "id.orig_h": "203.0.113.5",
        "id.orig_p": 40000,
        "id.resp_h": "10.0.0.12",
        "id.resp_p": 22,
        "proto": "tcp",
        "service": None,
        "conn_state": "S0",
        "duration": None,
        "orig_bytes": 0,
        "resp_bytes": 0,
    }
    scan = Incident(
        id="a1b2c3",
        family="port scan",
        sources=("203.0.113.5",),
        targets=("10.0.0.12",),
        source_count=1,
        target_count=1,
        ports=(22, 80, 443),
        port_count=996,
        protocol="tcp",
        start=1709542800.25,
        end=1709542823.5,
        connections=1200,
        score=0.93,
        status="closed",
        reasons=(
            Reason("996 ports on one host in 23 s, 99% unanswered"),
            Reason("996 ports tried in a minute", "pair_ports_minute", 996, 1, 3, "ports"),
        ),
        samples=(sample,),
        filter="ip.addr == 203.0.113.5 && ip.addr == 10.0.0.12",
        uids=("CAbc1",),
    )

    def make(sampled=None, **changes):
        return replace(scan, samples=(sample | (sampled or {}),), **changes)

    return make


@pytest.fixture
def infection(incident):
    """A day in which two hosts call one domain, one also tunnels, and an outsider scans."""
    start = incident().start - 0.25
    outbound = {"direction": "outbound", "host": "10.0.0.5", "port_count": 1}
    beacon = incident(
        {"id.orig_h": "10.0.0.5", "id.resp_h": "198.51.100.7", "id.resp_p": 443},
        id="beac01",
        family="beacon",
        sources=("10.0.0.5", "10.0.0.6"),
        source_count=2,
        targets=("198.51.100.7",),
        ports=(443,),
        peer="evil.example",
        names=("cdn.evil.example",),
        start=start + 7200,
        end=start + 86_000,
        score=0.97,
        reasons=(Reason("1,200 calls to evil.example, about every 60 s"),),
        filter="ip.addr == 198.51.100.7",
        techniques=("T1071",),
        detail=Detail(
            gaps=(58, 59, 60, 60, 60, 61, 62, 30_000),
            hours=tuple((start + 3600 * hour, 60) for hour in [*range(2, 12), *range(20, 24)]),
        ),
        **outbound,
    )
    tunnel = incident(
        {"id.orig_h": "10.0.0.5", "id.resp_h": "10.0.0.2", "id.resp_p": 53, "proto": "udp"},
        id="tunn02",
        family="dns tunnel",
        sources=("10.0.0.5",),
        targets=("10.0.0.2",),
        ports=(53,),
        protocol="udp",
        peer="tunnel.example",
        names=("tunnel.example",),
        start=start + 3600,
        end=start + 5400,
        score=0.95,
        reasons=(Reason("900 names under tunnel.example"),),
        filter="dns",
        techniques=("T1071.004", "T1572"),
        raised_by=("dns-tunnel",),
        detail=Detail(sample_names=(f"{'a1' * 30}.{'b2' * 30}.tunnel.example", "c.tunnel.example")),
        **outbound,
    )
    noise = incident(direction="inbound", host="10.0.0.12", score=0.2, detail=Detail(noise=True))
    tie = "also calls evil.example"
    stories = (
        Story(
            *("10.0.0.5", 0.99, "It tunnels, and then calls evil.example."),
            *(("tunn02", "beac01"), tunnel.start, beacon.end, (Link("10.0.0.6", tie),)),
        ),
        Story(
            *("10.0.0.6", 0.97, "It calls evil.example."),
            *(("beac01",), beacon.start, beacon.end, (Link("10.0.0.5", tie),)),
        ),
    )
    lead = Lead(
        *("upload", "10.0.0.7", "backup.example", ("eu.backup.example",), ("192.0.2.9",), (443,)),
        *(start, start + 600, 3, 0.4, {"bytes sent": 1.0, "well-known peer": 0.4}),
        (Reason("80 MB sent to backup.example"),),
    )
    return Overview((beacon, tunnel, noise), stories, (lead,), (start, start + 86_400))


@pytest.fixture
def verdicts():
    """Makes a frame of verdicts from one family for each row. Scores rise with the row."""
    reasons = pl.List(
        pl.Struct({name: kind for name, kind in REASON_SCHEMA.items() if name != "index"})
    )

    def make(families, first_row=1, text="bytes is 900; normal rows have 4"):
        rows = range(first_row, first_row + len(families))
        reason = {"text": text, "share": 1.0, "feature": "bytes", "observed": 900.0, "normal": 4.0}
        reason |= {"normal_low": 2.0, "normal_high": 6.0}
        return pl.DataFrame(
            {
                "row": rows,
                "alert": [family != "normal" for family in families],
                "family": families,
                "score": [row / 10 for row in rows],
                "p_value": [1 / (row + 1) for row in rows],
                "reasons": pl.Series(
                    [None if family == "normal" else [reason] for family in families], dtype=reasons
                ),
            }
        )

    return make


@pytest.fixture
def evaluation():
    """Makes an evaluation from {(true family, verdict): rows}. Training knew `dos` alone."""

    def make(cells):
        rows = [
            (given != "normal", given, float(given != "normal"), truth, truth)
            for (truth, given), count in cells.items()
            for _ in range(count)
        ]
        frame = pl.DataFrame(
            rows, ["alert", "family", "score", "true_family", "label"], orient="row"
        )
        return compare_verdicts(frame, ["normal", "dos"], ["normal", "dos"])

    return make
