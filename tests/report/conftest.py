import io
import shutil
from dataclasses import replace

import polars as pl
import pytest

from flowmoth.core.finding import Reason
from flowmoth.core.metrics import compare_verdicts
from flowmoth.core.schema import REASON_SCHEMA
from flowmoth.incidents.incident import Incident
from flowmoth.report.terminal import console, render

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
def verdicts():
    """Makes a frame of verdicts from one family for each row. Scores rise with the row."""
    reasons = pl.List(
        pl.Struct({name: kind for name, kind in REASON_SCHEMA.items() if name != "index"})
    )

    def make(families, first_row=1, text="bytes is 900; normal rows have 4"):
        rows = range(first_row, first_row + len(families))
        reason = {"text": text, "share": 1.0, "feature": "bytes", "observed": 900.0, "normal": 4.0}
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
