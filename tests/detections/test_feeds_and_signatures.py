import pytest

from flowmoth.errors import InputError
from tests.traffic import (
    DESK,
    OUTSIDER,
    REFUSED,
    SERVER,
    connections,
    incidents,
    judge,
    lookups,
    records,
    timer,
)


@pytest.fixture
def feed(tmp_path):
    entries = [
        "203.0.113.9",
        "198.51.100.0/24",
        "2001:db8:bad::/48",
        "evil[.]example",
        "10.0.0.0/8",
        "github.com",
    ]
    (tmp_path / "bad.txt").write_text("\n".join(entries))
    return tmp_path / "bad.txt"


@pytest.mark.parametrize(
    ("traffic", "listed"),
    [
        ([connections([0], **REFUSED)], "203.0.113.9"),
        ([connections([0], DESK, "198.51.100.77")], "198.51.100.0/24"),
        ([connections([0], "fd00::5", "2001:db8:bad::1")], "2001:db8:bad::/48"),
        ([lookups([0], "a.b.evil.example")], "evil.example"),
        (
            [
                connections([0], DESK, "192.0.2.1"),
                records("ssl", [0], DESK, "192.0.2.1", server_name="WWW.Evil.example"),
            ],
            "evil.example",
        ),
    ],
)
def test_one_connection_or_lookup_is_an_incident_that_names_its_feed(feed, traffic, listed):
    (found,) = incidents(*traffic, feed=feed)
    assert (found.family, found.direction, found.connections) == ("threat feed", "outbound", 1)
    assert found.score > 0.9
    assert found.reasons[1].text == f"{listed} is listed in bad.txt"


def test_what_only_resembles_an_entry_is_no_hit(feed):
    traffic = connections([0], DESK, SERVER), connections([0], DESK, "203.0.113.90")
    assert incidents(*traffic, lookups([0], "notevil.example"), feed=feed) == []


def test_ranks_follow_who_reached_for_whom(feed):
    found = incidents(
        connections([0]),
        connections([0], "198.51.100.1", SERVER),
        lookups([0], "github.com"),
        connections([0], "198.51.100.2", SERVER, **REFUSED),
        feed=feed,
    )
    assert [one.peer for one in found] == [OUTSIDER, "198.51.100.1", "github.com", "198.51.100.2"]
    assert [one.detail.noise for one in found] == [False, False, False, True]


def test_a_record_in_two_feeds_counts_once_and_names_both(feed, tmp_path):
    (tmp_path / "worse.txt").write_text("203.0.113.0/24")
    (found,) = incidents(connections([0]), feed=[feed, tmp_path / "worse.txt"])
    assert found.connections == 1
    assert "bad.txt, worse.txt" in found.reasons[1].text


def test_an_empty_feed_is_an_error(tmp_path):
    (tmp_path / "empty.txt").write_text("# nothing\n")
    with pytest.raises(InputError, match=r"empty\.txt"):
        incidents(connections([0]), feed=tmp_path / "empty.txt")


def test_a_sensors_alerts_are_one_incident_a_host_below_its_beacon():
    def alerts(count, name, severity, source=DESK):
        targets = [f"192.0.2.{n}" for n in range(count)]
        return records(
            "alert",
            range(count),
            source,
            targets,
            signature=name,
            signature_id=severity,
            severity=severity,
        )

    overview = judge(
        connections(timer(60, 40)),
        alerts(200, "chatty", 3),
        alerts(1, "grave", 1),
        alerts(9, "chatty", 3, SERVER),
    ).overview()
    assert [(one.family, one.host, one.connections) for one in overview.incidents] == [
        ("beacon", DESK, 40),
        ("signature", DESK, 201),
        ("signature", SERVER, 9),
    ]
    assert '"grave"' in overview.incidents[1].reasons[1].text
    assert overview.incidents[2].score < 0.3


def test_a_guess_that_succeeded_ranks_far_above_those_that_failed():
    def guesses(source, outcomes):
        times = timer(20, len(outcomes))
        return (
            connections(times, source, SERVER, 22, duration=4.0),
            records("ssh", times, source, SERVER, 22, auth_attempts=3, auth_success=outcomes),
        )

    lucky, unlucky = guesses("192.0.2.1", [False] * 30 + [True]), guesses("192.0.2.2", [False] * 90)
    user = guesses("192.0.2.3", [False, True] * 3)
    for logs in ((*lucky, *unlucky, *user), (lucky[1], unlucky[1], user[1])):
        first, second = incidents(*logs)
        assert (first.sources, second.sources) == (("192.0.2.1",), ("192.0.2.2",))
        assert first.score > 3 * second.score


def test_a_claimed_name_does_not_lower_a_listed_address(feed):
    (found,) = incidents(
        connections([0]), records("ssl", [0], server_name="www.google.com"), feed=feed
    )
    assert found.score > 0.9
