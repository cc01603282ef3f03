import json

import pytest

import flowmoth
from flowmoth.errors import InputError
from tests.commands import run_flowmoth
from tests.state.logs import DAY, HOUR, beacon, during, log_text, rows_of, scan
from tests.traffic import DESK, OUTSIDER, START

OTHER_DESK, OTHER_PEER = "10.0.1.51", "198.51.100.7"
ROWS = rows_of(
    beacon(2),
    beacon(1, OTHER_DESK, since=DAY),
    beacon(1, target=OTHER_PEER, since=DAY),
    scan(DAY + HOUR, DESK, OUTSIDER),
)


def run(folder, day):
    (log := folder / f"conn.{day}.log").write_bytes(
        log_text(during(ROWS, day * DAY, 3 * day * DAY + DAY))
    )
    return flowmoth.detect(log, state=folder / "s")


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    run(folder := tmp_path_factory.mktemp("two-days"), 0)
    run(folder, 1)
    return folder / "s"


def test_a_dismissal_silences_one_behaviour_of_one_host_toward_one_peer(tmp_path):
    (first,), state = run(tmp_path, 0), tmp_path / "s"
    said = run_flowmoth("dismiss", first.id, "--state", state, "--note", "[b]agent").stderr
    assert f"beacon of {DESK} with {OUTSIDER}" in said
    assert flowmoth.incidents(state) == []
    others = {("beacon", OTHER_DESK, OUTSIDER), ("beacon", DESK, OTHER_PEER)}
    others.add(("port scan", DESK, OUTSIDER))
    for listed in (run(tmp_path, 1), flowmoth.incidents(state)):
        assert {(one.family, one.host, one.peer) for one in listed} == others
    assert "[b]agent" in run_flowmoth("incidents", "--state", state, "--dismissed").stdout
    line = run_flowmoth("incidents", "--state", state, "--dismissed", "--format", "json").stdout
    assert json.loads(line)["peers"] == [OUTSIDER]
    run_flowmoth("dismiss", first.id, "--state", state, "--undo")
    (back,) = (one for one in flowmoth.incidents(state) if one.id == first.id)
    assert (back.start, back.connections) == (first.start, 2 * 288)


def test_slips_are_named(state, tmp_path):
    with pytest.raises(InputError, match="no incident with the id 'abc'"):
        flowmoth.dismiss("abc", state)
    with pytest.raises(InputError, match="was not dismissed"):
        flowmoth.dismiss(flowmoth.incidents(state)[0].id, state, undo=True)
    with pytest.raises(InputError, match="is not a time"):
        flowmoth.incidents(state, since="lately")
    assert "holds no state" in run_flowmoth("incidents", "--state", tmp_path, status=2).stderr
    assert "there is no state" in run_flowmoth("dismiss", "abc", status=2).stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"host": OTHER_DESK}, 1),
        ({"host": "203.0.113.0/24"}, 3),
        ({"since": START + DAY + 2 * HOUR}, 3),
        ({"since": "2023-11-15T22:00"}, 4),
        ({"since": "2023-11-15T22:00-05:00"}, 3),
        ({"since": "24h"}, 0),
        ({"by": "host"}, 2),
    ],
)
def test_the_list_can_be_narrowed(state, options, count):
    assert len(flowmoth.incidents(state, **options)) == count
