"""Zeek's logs other than conn.log, and the settings and shippers that change how logs look."""

import json

import pytest

from flowmoth.errors import InputError
from flowmoth.pipeline.inputs import open_inputs
from tests.io.logs.samples import (
    ENDS,
    MIXED,
    OTHER_RECORDS,
    RECORDS,
    json_lines,
    other_object,
    other_tsv,
    zeek_objects,
    zeek_tsv,
)

FORMS = {
    "TSV": other_tsv,
    "TSV under another path": lambda log: other_tsv(log).replace(f"#path\t{log}", "#path\tmine"),
    "JSON": lambda log: json_lines([other_object(log)]),
    "JSON with a path": lambda log: json_lines([other_object(log) | {"_path": log}]),
    "mixed TSV": lambda log: MIXED["zeek-tsv"],
    "mixed JSON": lambda log: MIXED["zeek-json"],
}
WRAPPINGS = {
    "under the log's name": lambda record: {"conn": record},
    "under another key": lambda record: {"zeek": record},
    "beside other keys": lambda record: {"@timestamp": "now", "event": record, "host": {"a": 1}},
    "as text": lambda record: {"message": json.dumps(record)},
}


@pytest.mark.parametrize("log", OTHER_RECORDS)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_record(parse, tally, form, log):
    assert parse(FORMS[form](log), log).rows() == [OTHER_RECORDS[log]]
    assert not tally.warnings


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_a_shippers_wrapping_is_taken_off(parse, wrapping):
    rows = parse(json_lines(map(WRAPPINGS[wrapping], zeek_objects())))
    assert rows.drop("label", "family").rows() == RECORDS


def test_a_logs_own_marks_for_no_value_and_for_sets(parse):
    settings = "#unset_field\tNONE\n#empty_field\tEMPTY\n#set_separator\t| \n"
    log = zeek_tsv().replace("\t-\t-\t-\t-", "\tEMPTY\tNONE\tNONE\tNONE").replace("ssl,", "ssl|")
    rows = parse(log.replace("#unset_field\t-\n", settings))
    assert rows.drop("label", "family").rows() == RECORDS


@pytest.mark.parametrize(
    ("written", "meant"),
    [("null", "null"), (r"\x2d", "-"), ("-", None), (r"\x00\xff", r"\x00\xff")],
)
def test_text_from_the_wire_keeps_its_value(parse, written, meant):
    log = zeek_tsv([f"1.5 Ca 10.0.0.1 1 10.0.0.2 53 {written}"], f"{ENDS} query", "dns")
    assert parse(log, "dns")["query"].to_list() == [meant]


@pytest.mark.parametrize("form", ["TSV", "JSON", "underscores", "objects"])
def test_a_certificate_in_every_form(parse, form):
    parts = {"subject": "CN=a", "issuer": "CN=b", "not_valid_before": 1e9, "not_valid_after": 2e9}
    start, names = {"ts": 1.5, "fingerprint": "f1"}, ["a.org", "b.org"]
    flat = start | {f"certificate.{key}": parts[key] for key in parts} | {"san.dns": names}
    logs = {
        "TSV": zeek_tsv(["1.5 f1 CN=a CN=b 1e9 2e9 a.org,b.org"], " ".join(flat), "x509"),
        "JSON": json_lines([flat]),
        "underscores": json_lines([{key.replace(".", "_"): flat[key] for key in flat}]),
        "objects": json_lines(
            [start | {"_path": "x509", "certificate": parts, "san": {"dns": names}}]
        ),
    }
    assert parse(logs[form], "x509").rows() == [(1.5, None, "f1", *parts.values(), "a.org,b.org")]


def test_sip_is_not_taken_for_http(parse):
    with pytest.raises(InputError, match=r"is Zeek's sip\.log, which lists no HTTP records"):
        parse(json_lines([other_object("http") | {"call_id": "1"}]), "http")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("any.log", zeek_tsv(path="conn_long")),
        ("any.log", json_lines(one | {"_path": "open_conn"} for one in zeek_objects())),
        ("any.log", json_lines({"conn_long": one} for one in zeek_objects())),
        ("open_conn.00:00:00-01:00:00.log", json_lines(zeek_objects())),
    ],
    ids=["TSV", "path", "wrapping", "name"],
)
def test_reports_on_open_connections_are_kept_apart(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    (events,) = open_inputs(tmp_path).events()
    assert [(log, frame.height) for log, frame in events.logs()] == [("open_conn", 3)]


@pytest.mark.parametrize(
    "row", ['1.5, 10.0.0.1, 10.0.0.2, a.org,"x,y"', '1.5,10.0.0.1,10.0.0.2,a.org,"x,y",,']
)
def test_a_table_may_have_padding_or_empty_cells_at_the_end(parse, row):
    rows = parse(f"ts,id.orig_h,id.resp_h,query,answers\n{row}\n", "dns")
    assert rows.select("query", "answers").rows() == [("a.org", "x,y")]


def test_a_json_log_may_begin_inside_a_record(parse, tally):
    assert parse(json_lines(zeek_objects())[30:]).height == 2
    assert "line 1 is not one whole JSON object" in tally.warnings[0]
