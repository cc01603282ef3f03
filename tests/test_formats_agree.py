"""The same traffic, as each kind of sensor records it, gives the same attackers."""

from dataclasses import replace

import polars as pl
import pytest

import flowmoth
from flowmoth.core.events import Events
from flowmoth.core.schema import NORMAL
from flowmoth.core.tally import Tally
from flowmoth.simulate.network import simulate_events
from flowmoth.simulate.pcap import write_pcap
from flowmoth.simulate.zeek import write_zeek
from tests import sensors

ATTACKS = ("port scan", "host sweep", "flood", "password guessing", "beacon")
WITHOUT = {"no-proto": ["proto"], "no-state": ["conn_state"], "neither": ["proto", "conn_state"]}
FORMATS = ("capture", "zeek", *sensors.WRITERS, *WITHOUT)


def write(events, format, path):
    if format == "capture":
        write_pcap(events, path)
    elif format == "zeek":
        write_zeek(events.conn, path)
    elif format in WITHOUT:
        events.conn.drop("label", "family", *WITHOUT[format]).write_csv(path)
    else:
        path.write_text(sensors.WRITERS[format](sensors.packets(events.conn)))
    return path


@pytest.fixture(scope="module")
def office():
    """A working day at four desks, and five attacks. The start of the flood is enough."""
    events, family = simulate_events(1, 8, ATTACKS, hosts=4), pl.col("family")
    kept = (family != "flood") | (pl.col("ts").rank().over(family) < 900)
    return replace(events, conn=events.conn.filter(kept))


@pytest.mark.parametrize("format", FORMATS)
def test_every_sensor_shows_the_attackers_and_no_one_else(office, format, tmp_path):
    attackers = office.conn.filter(pl.col("family") != NORMAL).select("family", "id.orig_h")
    incidents = flowmoth.detect(write(office, format, tmp_path / "log"), tally=(tally := Tally()))
    found = {(incident.family, source) for incident in incidents for source in incident.sources}
    assert found == set(attackers.rows())
    assert tally.counts["made"]["connections"] == pytest.approx(office.conn.height, rel=0.005)
    assert (tally.partial, tally.warnings, tally.lacking) == (False, [], {})


@pytest.mark.parametrize("format", ["eve", "argus", "nfdump"])
def test_a_sweep_of_bare_pings_shows_through_padding(office, format, tmp_path):
    ping = office.conn.filter(proto="icmp").head(1).with_columns(orig_bytes=0, resp_bytes=0)
    pings = pl.concat(
        ping.with_columns(pl.col("ts") + n / 10, pl.lit(f"10.0.9.{n}").alias("id.resp_h"))
        for n in range(1, 15)
    )
    (incident,) = flowmoth.detect(write(Events(conn=pings), format, tmp_path / "log"))
    assert (incident.family, incident.target_count) == ("host sweep", 14)
