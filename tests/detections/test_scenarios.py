import pytest

from benchmarks.scenarios.suite import SCENARIOS, families_found, is_right


@pytest.mark.parametrize("place", range(len(SCENARIOS)), ids=[f"{f}: {n}" for f, n, _ in SCENARIOS])
def test_attacks_get_their_family_and_lookalikes_no_incident(place):
    assert is_right(place, found := families_found(place, seed=0)), found
