import math

import numpy as np
import pytest

from flowmoth.papers.presets import Method


def test_printed_pmfo_follows_steps_2_to_7():
    size, n_dims = 4, 3
    optimizer = Method("pmfo", printed=True).create(
        n_dims, bounds=(-5, 5), population_size=size, n_generations=6, seed=0
    )
    moths, velocities = optimizer.ask(), np.zeros((size, n_dims))
    optimizer.rng, rng, seen = np.random.default_rng(1), np.random.default_rng(1), []
    for generation in range(1, 6):
        optimizer.tell(moths.sum(axis=1))
        seen += list(moths)
        left = math.floor(size - generation * (size - 1) / 6 + 0.5)
        flames = np.array(sorted(seen, key=sum)[:left])
        moths, velocities = moths[:left], velocities[:left]
        r1, r2, r3 = rng.random((3, left, n_dims))
        velocities += 2 * r1 * (flames - moths) + 2 * r2 * (flames[0] - moths)
        velocities = velocities.clip(-1, 1)
        distances = abs(flames - (moths + velocities)) / n_dims
        t = -1 - generation / 6 + (2 + generation / 6) * r3
        moths = (distances * np.exp(t) * np.cos(2 * np.pi * t) + flames).clip(-5, 5)
        assert optimizer.ask() == pytest.approx(moths)
    assert len(moths) == 2


def test_a_change_overrides_the_preset_and_leaves_the_rest():
    optimizer = Method("pmfo", printed=True).but(inertia=0.5).create(7)
    assert (optimizer.inertia, optimizer.distance_divisor) == (0.5, 7)
