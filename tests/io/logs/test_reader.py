import contextlib
import random
from itertools import pairwise

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from flowmoth.core.schema import CONNECTION_SCHEMA, ReadOptions
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.io.logs import pairing, stitching
from flowmoth.io.logs.lines import LineCutter
from flowmoth.io.logs.reader import LogReader
from flowmoth.io.ordering.external_sort import by_end
from flowmoth.io.text import MAX_LINE_BYTES
from tests.io.logs.samples import SAMPLES, json_lines, zeek_header, zeek_objects, zeek_tsv

ODD_BYTES = (b'"', b"\t", b",", b"\n", b"\r", b"#", b"{", b"]", b"\\", b"\xff", b"-", b"9" * 30)
CONN_ONLY = ReadOptions(logs=("conn",))


def read_in_pieces(format, data, cuts=()):
    tally = Tally()
    reader, cutter = LogReader(format, "log", CONN_ONLY, tally), LineCutter("log", tally)
    edges = [0, *sorted(cuts), len(data)]
    steps = [reader.feed(cutter.cut(data[a:b])) for a, b in pairwise(edges)]
    return by_end(e.conn for e in [*steps, reader.feed(cutter.finish()), reader.flush()]), tally


@pytest.mark.parametrize(
    ("format", "horizon"), [*((name, 1000) for name in SAMPLES), ("nfdump", 2), ("argus", 2)]
)
def test_any_chunking_gives_the_batch_result(format, horizon, monkeypatch):
    for module in (pairing, stitching):
        monkeypatch.setattr(module, "HORIZON_ROWS", horizon)
    data, rng = (SAMPLES[format] + "cut sho").encode(), random.Random(horizon)
    whole, account = read_in_pieces(format, data)
    assert whole.height >= 2
    for count in (2, 25):
        rows, tally = read_in_pieces(format, data, rng.sample(range(len(data)), count))
        assert_frame_equal(rows, whole, check_exact=True)
        assert tally == account


@pytest.mark.parametrize("format", SAMPLES)
def test_mutated_logs_are_accounted_for_or_refused(format):
    rng = random.Random(format)
    for _ in range(12):
        data = bytearray(SAMPLES[format].encode())
        for _ in range(rng.randint(1, 8)):
            place = rng.randrange(len(data))
            data[place : place + rng.choice((0, 1, 1, 20))] = rng.choice(ODD_BYTES)
        with contextlib.suppress(InputError):
            rows, tally = read_in_pieces(format, bytes(data))
            assert rows.schema == CONNECTION_SCHEMA
            assert tally.total("read") - tally.total("skipped") == rows.height


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ('{"conn_state": "S0", "ts": 1', "is not one whole JSON object"),
        ('{"conn_state": "S0"}{"conn_state": "S0"}', "is not one whole JSON object"),
        ('{"conn_state": "S0", "ts": NaN}', "is not one whole JSON object"),
        ('{"conn_state": "S0", "ts": 1e400}', "is not one whole JSON object"),
        ('{"conn_state":' + "[" * 10**6 + "]" * 10**6 + "}", "is nested deeper than the limit"),
    ],
    ids=["cut short", "run together", "NaN", "overflow", "deep"],
)
def test_a_bad_json_line_is_named_and_the_rest_is_read(parse, tally, line, fault):
    sound = json_lines(zeek_objects())
    assert parse(f"{sound}{line}\n{sound}").height == 6
    assert f"line 4 {fault}" in tally.warnings[0]


def test_brackets_that_are_many_but_shallow_are_no_fault(parse):
    record = {**zeek_objects()[0], "tags": [[]] * 100, "note": '\\"' + "[" * 100}
    assert parse(json_lines([record])).height == 1


@pytest.mark.parametrize(
    ("content", "limit"),
    [
        (lambda: zeek_tsv() + "x" * (MAX_LINE_BYTES + (5 << 20)), "limit of 16 MiB"),
        (lambda: zeek_header("ts " * 3000), "limit of 2000 fields"),
        (lambda: "#separator \\x09\n" + "text\n" * 200, "no line of field names"),
    ],
)
def test_a_file_past_a_limit_is_refused(parse, content, limit):
    with pytest.raises(InputError, match=limit):
        parse(content())


def test_a_live_log_goes_on_after_an_endless_line():
    cutter = LineCutter("log", tally := Tally())
    pieces = [b"first\n", *[b"x" * (MAX_LINE_BYTES // 2)] * 4, b"x\nlast\n"]
    assert b"".join(map(cutter.cut, pieces)) == b"first\n\nlast\n"
    assert tally.counts["skipped"] == {"damaged log records": 1}


def test_a_piece_that_starts_like_zlib_is_still_text():
    header, row = b"uid,ts,id.orig_h,id.resp_h,conn_state\n", b"x^,1.0,10.0.0.1,10.0.0.2,S0\n"
    rows, _ = read_in_pieces("connections", header + row, [len(header)])
    assert rows["uid"].equals(pl.Series(["x^"]))
