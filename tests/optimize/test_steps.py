"""One step of each algorithm, worked by hand with the random numbers fixed."""

import math

import numpy as np
import pytest

from flowmoth.optimize.binary import draw_bits
from flowmoth.optimize.registry import create_optimizer


class Fixed:
    def __init__(self, value):
        self.value = value

    def random(self, shape):
        return np.full(shape, self.value)


def started(name, positions, losses, random, **parameters):
    """An optimiser on a line, half-way through its schedule."""
    optimizer = create_optimizer(
        name,
        n_dims=1,
        population_size=len(positions),
        initial=[[position] for position in positions],
        **{"bounds": (-100, 100), "n_generations": 2, **parameters},
    )
    optimizer.ask()
    optimizer.tell(losses)
    optimizer.rng = Fixed(random)
    return optimizer


def test_mfo():
    # The flames are 1, 4, 10, of which round(3 - 0.5 * 2) = 2 burn: the centres are 1, 4, 4.
    # t = -1.5 + 2.5 * 0.8 = 0.5, so the spiral's factor is -exp(0.5).
    optimizer = started("mfo", [10, 1, 4], [3, 1, 2], random=0.8)
    factor = -math.exp(0.5)
    assert optimizer.ask().ravel() == pytest.approx(
        [1 + 9 * factor, 4 + 3 * factor, 4 + 6 * factor]
    )


def test_mfo_that_shrinks_drops_the_last_moth_with_the_last_flame():
    # The moths at 10 and 1 are left, with the flames at 1 and 4.
    optimizer = started("mfo", [10, 1, 4], [3, 1, 2], random=0.8, shrink=True)
    factor = -math.exp(0.5)
    assert optimizer.ask().ravel() == pytest.approx([1 + 9 * factor, 4 + 3 * factor])
    assert optimizer.cutoffs().tolist() == [2, 2]
    optimizer.tell([5, 5])
    assert (optimizer.evaluations, len(optimizer.ask())) == (5, 1)


def test_pso_keeps_its_velocity_and_its_own_best():
    optimizer = started(
        "pso", [10, 2], [2, 1], random=0.25, inertia=0.5, cognitive=1, social=2, speed_limit=3
    )
    # 2 * 0.25 * (2 - 10) = -4, which the limit cuts to -3.
    assert optimizer.ask().ravel() == pytest.approx([7, 2])
    optimizer.tell([5, 1])
    # 0.5 * -3 + 0.25 * (10 - 7) + 0.5 * (2 - 7) = -3.25, cut to -3.
    assert optimizer.ask().ravel() == pytest.approx([4, 2])
    optimizer.tell([5, 1])
    # 0.5 * -3 + 0.25 * (10 - 4) + 0.5 * (2 - 4) = -1.
    assert optimizer.ask().ravel() == pytest.approx([3, 2])


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"follow": 0, "distance_divisor": 2}, [1 + 3 / 2, 4 + 1.2 / 2, 4 + 5.4 / 2]),
        ({"follow": 0.5}, [2.5 + 3, 3.4 + 1.2, 4.3 + 5.4]),
    ],
)
def test_pmfo(parameters, expected):
    # The flames are 1, 4, 10. The velocities are 0.6 * (flame - x) + (1 - x) = -14.4, 1.8, 0.6,
    # and the first is cut to -6. The moths reach 4, 2.8, 4.6, at 3, 1.2, 5.4 from their flames.
    # The burning flames are 1, 4, 4, and t = 0 makes the spiral's factor 1.
    optimizer = started(
        "pmfo", [10, 1, 4], [3, 1, 2], 0.6, cognitive=1, social=5 / 3, speed_limit=6, **parameters
    )
    assert optimizer.ask().ravel() == pytest.approx(expected)


def test_gwo():
    # a = 1, A = 0.5 and C = 1.5. The leaders 2, 4, 6 give the wolf at 10 the points
    # 2 - 0.5 * 7, 4 - 0.5 * 4 and 6 - 0.5 * 1, whose mean is 2.
    optimizer = started("gwo", [10, 2, 4, 6], [4, 1, 2, 3], random=0.75)
    assert optimizer.ask()[0, 0] == pytest.approx(2)


@pytest.mark.parametrize(("boundary", "expected"), [("clip", 0), ("reflect", 2)])
def test_a_step_past_the_bound(boundary, expected):
    # 10 + 2 * 0.75 * (2 - 10) = -2.
    optimizer = started(
        "pso", [10, 2], [2, 1], 0.75, bounds=(0, 10), social=2, speed_limit=20, boundary=boundary
    )
    assert optimizer.ask()[0, 0] == pytest.approx(expected)


def test_the_printed_transfer_is_a_reversed_sigmoid():
    positions = np.random.default_rng(0).normal(size=10_000)
    uniform = np.random.default_rng(1).random(10_000)
    printed = uniform >= 1 / (1 + np.exp(-positions))
    assert np.array_equal(draw_bits(positions, 1 - uniform, steepness=-1, midpoint=0), printed)
