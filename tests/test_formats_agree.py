"""The same traffic, as each kind of sensor records it, gives the same attackers."""

import polars as pl
import pytest

import flowmoth
from flowmoth.core.schema import NORMAL
from flowmoth.core.tally import Tally
from flowmoth.simulate.network import simulate_connections
from flowmoth.simulate.pcap import write_pcap
from flowmoth.simulate.zeek import write_zeek
from tests import sensors

ATTACKS = ("port scan", "host sweep", "flood", "password guessing", "beacon")
WITHOUT = {"no-proto": ["proto"], "no-state": ["conn_state"], "neither": ["proto", "conn_state"]}
FORMATS = ("capture", "zeek", *sensors.WRITERS, *WITHOUT)


def write(connections, format, path):
    if format == "capture":
        write_pcap(connections, path)
    elif format == "zeek":
        write_zeek(connections, path)
    elif format in WITHOUT:
        connections.drop("label", "family", *WITHOUT[format]).write_csv(path)
    else:
        path.write_text(sensors.WRITERS[format](sensors.packets(connections)))
    return path


@pytest.fixture(scope="module")
def office():
    """An ordinary hour and five attacks. The start of the flood is enough, and quicker."""
    rows = simulate_connections(1, 1, ATTACKS, hosts=6)
    return rows.filter((pl.col("family") != "flood") | (pl.col("ts").rank().over("family") < 900))


@pytest.mark.parametrize("format", FORMATS)
def test_every_sensor_shows_the_attackers_and_no_one_else(office, format, tmp_path):
    attackers = office.filter(pl.col("family") != NORMAL).select("family", "id.orig_h")
    incidents = flowmoth.detect(write(office, format, tmp_path / "log"), tally=(tally := Tally()))
    found = {(incident.family, source) for incident in incidents for source in incident.sources}
    assert found == set(attackers.rows())
    assert tally.counts["made"]["connections"] == pytest.approx(office.height, rel=0.005)
    assert (tally.partial, tally.warnings, tally.lacking) == (False, [], {})
