import numpy as np
import pytest

from flowmoth.models.calibration import Calibration, likely_mislabelled


def test_p_values_worked_by_hand():
    calibration = Calibration.fit(np.array([3.0, 1, 2, 2]), 0.25)
    assert calibration.p_values(np.array([0, 2, 2.5, 4])).tolist() == [1, 0.8, 0.4, 0.2]


@pytest.mark.parametrize("rate", [0.002, 0.01, 0.2])
@pytest.mark.parametrize("decimals", [1, 9])
def test_a_row_alerts_exactly_when_its_p_value_is_within_the_rate(rate, decimals):
    held_out, later = np.random.default_rng(0).normal(size=(2, 999)).round(decimals)
    calibration = Calibration.fit(held_out, rate)
    assert ((later > calibration.threshold) == (calibration.p_values(later) <= rate)).all()
    assert calibration.shortfall() is None


@pytest.mark.parametrize(
    ("apart", "wrong", "least", "most"), [(6, 0, 0, 0), (6, 10, 7, 13), (1, 0, 0, 0)]
)
def test_a_few_attacks_among_normal_rows_are_found_but_overlap_is_no_mistake(
    apart, wrong, least, most
):
    rng = np.random.default_rng(0)
    normal = rng.normal(apart * (np.arange(1300) < wrong))
    suspect = likely_mislabelled(normal, rng.normal(apart, size=2000), 0.01)
    assert least <= suspect[:wrong].sum() <= suspect.sum() <= most


def test_too_few_rows_for_the_rate_still_allow_alerts_and_say_so():
    calibration = Calibration.fit(np.arange(19.0), 0.01)
    assert calibration.threshold == 18
    assert "5.00%" in calibration.shortfall()
