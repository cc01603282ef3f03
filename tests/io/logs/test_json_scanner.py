"""The fast path for JSON gives what the general decoder gives."""

import json

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from flowmoth.core.events import LOG_SCHEMAS, Events
from flowmoth.core.schema import ReadOptions
from flowmoth.core.tally import Tally
from flowmoth.io.logs import jsonlines
from flowmoth.io.logs.json_scanner import Scanner
from flowmoth.io.logs.reader import LogReader
from tests.fuzz.harness import mutate
from tests.io.logs.samples import MIXED, json_lines, other_object, zeek_objects

ODD = json_lines(
    [
        {"_path": "conn_long", **zeek_objects()[0]},
        {"@stream": "x509", "ts": 1.5},
        {"id": {"orig_h": "10.0.0.5", "resp_h": "::01"}, "ts": "2023-11-14T22:13:30Z", "uri": "-"},
        other_object("dns") | {"answers": [], "query": None, "extra": [{"query": [1e-5, {}]}]},
        other_object("http") | {"user_agent": '"quoted" \\ null', "host": ""},
        zeek_objects()[1] | {"label": "Malicious", "service": " dns", "orig_bytes": -1},
    ]
)
SAMPLES = {"zeek-json": MIXED["zeek-json"] + ODD, "eve": MIXED["eve"]}


def read(format, lines):
    reader = LogReader(format, "log", ReadOptions(), tally := Tally())
    first = reader.feed(SAMPLES[format].encode().splitlines(keepends=True)[0])
    return Events.concat([first, reader.feed(lines), reader.flush()]), tally.counts


@pytest.mark.parametrize("format", SAMPLES)
@pytest.mark.parametrize("damaged", [False, True])
def test_both_paths_give_the_same_records_and_counts(format, damaged, monkeypatch):
    sample, rng = SAMPLES[format].replace("\\u00e9", "é").encode(), np.random.default_rng(0)
    parts = [mutate(sample, rng, most=3) for _ in range(60)] if damaged else [sample]
    lines = b"\n".join([*parts, b""]).decode(errors="replace").encode()
    plain, counts = read(format, lines)
    monkeypatch.setattr(jsonlines, "SCAN_BYTES", 1)
    fast, fast_counts = read(format, lines)
    assert len(plain) > 5
    assert fast_counts == counts
    for log in LOG_SCHEMAS:
        assert_frame_equal(getattr(fast, log), getattr(plain, log), check_row_order=False)


def test_a_plain_line_is_valid_json_with_these_values():
    record = {"a": 'x"\\/y', "b": {"c": -1.5e-7, "d": [True, None, {"e": "\n"}]}, "l": ["p,q", "r"]}
    rng = np.random.default_rng(0)
    lines = [mutate(json.dumps(record).encode(), rng, most=2) for _ in range(3000)]
    block = b"\n".join([*lines, b""]).decode(errors="replace").encode()
    scanned = Scanner({("a",): pl.String, ("l",): pl.List(pl.String)}, []).scan(block)
    rows = np.flatnonzero(scanned.is_plain)
    values = scanned.values(rows, [("a",), ("l",)], {})
    assert 100 < len(rows) < 2000
    for line, text, members in zip(scanned.lines(rows), *values.values(), strict=True):
        decoded = json.loads(line)
        assert text == (decoded.get("a") or None)
        assert members == (
            ",".join(one.replace(",", r"\x2c") for one in decoded.get("l", ())) or None
        )
