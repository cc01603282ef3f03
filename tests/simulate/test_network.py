import polars as pl
import pytest
from polars.testing import assert_frame_equal

from flowmoth.core.schema import CONNECTION_SCHEMA, NORMAL
from flowmoth.errors import InputError
from flowmoth.simulate.attacks import ATTACKS
from flowmoth.simulate.intrusion import CONTROLLER_NAME
from flowmoth.simulate.network import (
    START,
    simulate_connections,
    simulate_events,
    simulate_pieces,
    simulate_syn_flood,
)
from flowmoth.simulate.records import end_time


@pytest.fixture(scope="module")
def office():
    return simulate_connections(0, attacks=ATTACKS)


def test_records_are_labelled_and_in_order_of_their_end(office):
    assert office.schema == CONNECTION_SCHEMA
    assert set(office["label"]) == {NORMAL, *ATTACKS}
    assert office.select(end_time()).to_series().is_sorted()
    assert office["uid"].is_unique().all()


def test_the_seed_fixes_everything(office):
    assert_frame_equal(simulate_connections(0, attacks=ATTACKS), office)
    assert not simulate_connections(1, attacks=ATTACKS)["ts"].equals(office["ts"])


def test_attacks_leave_ordinary_traffic_as_it_was(office):
    kept = pl.exclude("uid", "id.orig_p")
    clean = simulate_connections(0, attacks=())
    assert_frame_equal(office.filter(family=NORMAL).select(kept), clean.select(kept))


@pytest.mark.parametrize(
    ("label", "many", "single"),
    [
        ("port scan", "id.resp_p", ["id.orig_h", "id.resp_h"]),
        ("slow port scan", "id.resp_p", ["id.orig_h", "id.resp_h"]),
        ("host sweep", "id.resp_h", ["id.orig_h", "id.resp_p"]),
        ("slow host sweep", "id.resp_h", ["id.orig_h", "id.resp_p"]),
        ("flood", "id.orig_p", ["id.orig_h", "id.resp_h", "conn_state"]),
        ("distributed flood", "id.orig_h", ["id.resp_h", "id.resp_p", "conn_state"]),
        ("password guessing", "id.orig_p", ["id.orig_h", "id.resp_h", "service"]),
        ("beacon", "id.orig_p", ["id.orig_h", "id.resp_h", "id.resp_p"]),
    ],
)
def test_each_attack_has_its_shape(office, label, many, single):
    rows = office.filter(label=label)
    assert rows[many].n_unique() > 30
    assert rows[single].n_unique() == 1


def test_the_upload_is_odd_only_in_its_size(office):
    upload, normal = office.filter(label="upload"), office.filter(label=NORMAL)
    assert upload.height < 5
    assert upload["orig_bytes"].min() > 100 * normal["orig_bytes"].max()
    assert set(upload["service", "conn_state"].rows()) == {("ssl", "SF")}


def test_the_intrusion_takes_its_steps_in_order():
    events = simulate_events(0, attacks=(), intrusion=True)
    calls = events.ssl.filter(server_name=CONTROLLER_NAME)
    move, upload = (events.conn.filter(family=step) for step in ("lateral movement", "upload"))
    [(first, second)] = move["id.orig_h", "id.resp_h"].unique().rows()
    began = dict(calls.group_by("id.orig_h").agg(pl.col("ts").min()).rows())
    assert began[first] < move["ts"].min() < began[second] < upload["ts"].min()
    assert set(upload["uid"]) < set(calls["uid"])
    assert upload["orig_bytes"].sum() > 30e6
    answers = events.dns.filter(query=CONTROLLER_NAME)["answers"].drop_nulls()
    assert set(answers) == set(calls["id.resp_h"])


def test_pieces_are_consecutive_hours_with_the_exact_total():
    pieces = list(simulate_pieces(0, 2500, (), hosts=5))
    assert sum(piece.height for piece in pieces) == 2500
    assert len(pieces) > 1
    assert [(piece["ts"].median() - START) // 3600 for piece in pieces] == list(range(len(pieces)))


def test_a_syn_flood_is_all_open_at_once():
    flood = simulate_syn_flood(0, 2000)
    assert flood["id.orig_h", "id.orig_p"].n_unique() == 2000
    assert flood["ts"].max() - flood["ts"].min() < 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"attacks": ["worm"]}, "no attack is named 'worm'"), ({"hours": 0}, "positive length")],
)
def test_impossible_requests(arguments, message):
    with pytest.raises(InputError, match=message):
        simulate_connections(**arguments)
