import sys

import pytest

from benchmarks.speed.follow import follow, read_whole
from flowmoth.simulate.network import simulate_pieces
from flowmoth.simulate.zeek import write_zeek


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmark reads /proc")
def test_a_followed_log_gives_the_incidents_of_the_file(tmp_path):
    write_zeek(simulate_pieces(0, 30_000, hosts=20), log := tmp_path / "whole.log")
    batch, followed = read_whole(log), follow(log, rotations=5)
    assert len({incident.family for incident in batch.incidents}) >= 3
    assert followed.incidents == batch.incidents
    assert followed.tally.counts == batch.tally.counts
