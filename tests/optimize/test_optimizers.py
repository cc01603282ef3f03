import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flowmoth.errors import FlowmothError
from flowmoth.optimize.loop import minimize
from flowmoth.optimize.registry import OPTIMIZER_NAMES, create_optimizer

SWARMS = [name for name in OPTIMIZER_NAMES if name != "random"]
seeded = settings(derandomize=True, deadline=None, max_examples=120)
setups = st.fixed_dictionaries(
    {
        "name": st.sampled_from(OPTIMIZER_NAMES),
        "n_dims": st.integers(1, 9),
        "population_size": st.integers(1, 8),
        "n_generations": st.integers(1, 8),
        "binary": st.booleans(),
        "revisit": st.booleans(),
        "boundary": st.sampled_from(["reflect", "clip"]),
        "seed": st.integers(0, 2**32),
    }
)


def bumpy(positions):
    """Few distinct values, so that ties are common."""
    return np.round(3 * np.sin(positions @ np.arange(1, positions.shape[1] + 1)))


def trail(optimizer, objective=bumpy):
    asked = []

    def recording(positions):
        asked.append(positions)
        return objective(positions)

    return minimize(recording, optimizer), np.concatenate(asked)


@seeded
@given(setups, st.floats(-1e6, 1e6), st.floats(0, 1e6))
def test_positions_stay_in_bounds_and_masks_are_never_empty(setup, low, width):
    high = low + width * np.linspace(1, 0, setup["n_dims"])
    _, asked = trail(create_optimizer(**setup, bounds=(low, high)))
    assert asked.shape == (setup["population_size"] * setup["n_generations"], setup["n_dims"])
    if setup["binary"]:
        assert np.isin(asked, [0, 1]).all()
        assert asked.any(axis=1).all()
    else:
        assert ((low <= asked) & (asked <= high)).all()


@seeded
@given(setups, st.booleans())
def test_losses_above_the_cutoffs_change_nothing(setup, shrink):
    if setup["name"].endswith("mfo"):
        setup = {**setup, "shrink": shrink}
    exact, exact_asked = trail(create_optimizer(**setup))
    optimizer, rng = create_optimizer(**setup), np.random.default_rng(0)

    def stopping_early(positions):
        losses, cutoffs = bumpy(positions), optimizer.cutoffs()
        return np.where(losses > cutoffs, cutoffs + rng.uniform(0.01, 9, len(losses)), losses)

    early, early_asked = trail(optimizer, stopping_early)
    assert np.array_equal(early_asked, exact_asked)
    assert np.array_equal(early.history, exact.history)


@pytest.mark.parametrize("name", OPTIMIZER_NAMES)
def test_cutoffs_are_known_after_the_first_generation(name):
    optimizer = create_optimizer(name, n_dims=3, seed=0)
    assert np.isinf(optimizer.cutoffs()).all()
    optimizer.tell(bumpy(optimizer.ask()))
    assert np.isfinite(optimizer.cutoffs()).all()


@seeded
@given(setups, st.sampled_from([-9, 0, 9]))
def test_the_result_is_the_best_position_asked_and_nan_is_worst(setup, nan_below):
    def holed(positions):
        return np.where(bumpy(positions) < nan_below, np.nan, bumpy(positions))

    result, asked = trail(create_optimizer(**setup), holed)
    losses = np.where(np.isnan(holed(asked)), np.inf, holed(asked))
    assert np.isfinite(asked).all()
    assert result.loss == losses.min() == result.history[-1]
    assert np.array_equal(result.position, asked[losses.argmin()])


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("name", OPTIMIZER_NAMES)
def test_a_seed_repeats_a_search_even_in_a_copy_made_midway(name, binary):
    def build(seed):
        return create_optimizer(name, n_dims=12, binary=binary, n_generations=5, seed=seed)

    _, asked = trail(build(1))
    assert not np.array_equal(trail(build(2))[1], asked)
    interrupted = build(1)
    interrupted.tell(bumpy(interrupted.ask()))
    interrupted.ask()[:] = 0
    assert np.array_equal(trail(pickle.loads(pickle.dumps(interrupted)))[1], asked[30:])


def mean_loss(name, objective, **parameters):
    optimizers = (create_optimizer(name, seed=seed, **parameters) for seed in range(5))
    return np.mean([minimize(objective, optimizer).loss for optimizer in optimizers])


@pytest.mark.parametrize("ripple", [0, 10], ids=["sphere", "rastrigin"])
@pytest.mark.parametrize("name", SWARMS)
def test_swarms_beat_random_search_on_shifted_functions(name, ripple):
    def shifted(positions):
        x = positions - np.linspace(-40, 35, 8)
        return (x**2 + ripple * (1 - np.cos(2 * np.pi * x))).sum(axis=1)

    setup = {"n_dims": 8, "bounds": (-50, 50), "n_generations": 80}
    assert mean_loss(name, shifted, **setup) < mean_loss("random", shifted, **setup) / 5


@pytest.mark.parametrize("name", SWARMS)
def test_swarms_beat_random_search_on_masks(name):
    def wrong_bits(masks):
        return (masks != (np.arange(40) % 3 == 0)).sum(axis=1)

    setup = {"n_dims": 40, "binary": True, "n_generations": 25}
    assert mean_loss(name, wrong_bits, **setup) < mean_loss("random", wrong_bits, **setup) / 3


@pytest.mark.parametrize(("revisit", "all_new"), [(False, True), (True, False)])
def test_masks_are_asked_again_only_on_request(revisit, all_new):
    optimizer = create_optimizer(
        "pmfo", n_dims=30, binary=True, n_generations=20, revisit=revisit, seed=0
    )
    _, asked = trail(optimizer, lambda masks: masks.sum(axis=1))
    assert (len(np.unique(asked, axis=0)) == len(asked)) == all_new


@pytest.mark.parametrize("binary", [False, True])
def test_initial_rows_start_the_population(binary):
    initial = [[1, 1, 1, 1], [0, 1, 0, 0]]
    asked = create_optimizer("pmfo", n_dims=4, binary=binary, initial=initial, seed=0).ask()
    assert asked[:2].tolist() == initial


def test_the_callback_sees_every_generation():
    seen = []
    optimizer = create_optimizer("pso", n_dims=3, n_generations=4, seed=0)
    result = minimize(bumpy, optimizer, lambda state: seen.append(state.best_loss))
    assert seen == result.history.tolist()
    assert len(seen) == 4


@pytest.mark.parametrize(
    ("name", "parameters", "message"),
    [
        ("moth", {}, "choose from pmfo"),
        ("gwo", {"inertia": 1}, "no parameter 'inertia'"),
        ("mfo", {"population_size": 0}, "population_size"),
        ("mfo", {"n_generations": 2.5}, "n_generations"),
        ("mfo", {"bounds": (1, 0)}, "no greater than"),
        ("mfo", {"bounds": (0, np.inf)}, "finite"),
        ("mfo", {"bounds": (0, [1, 2])}, "3 numbers"),
        ("mfo", {"boundary": "wrap"}, "reflect or clip"),
        ("mfo", {"initial": [[1, 2]]}, "rows of 3 values"),
        ("mfo", {"initial": [[1, 2, np.nan]]}, "finite"),
        ("pso", {"speed_limit": 0}, "speed_limit"),
        ("pmfo", {"distance_divisor": 0}, "distance_divisor"),
    ],
)
def test_bad_parameters_are_named(name, parameters, message):
    with pytest.raises(FlowmothError, match=message):
        create_optimizer(name, n_dims=3, **parameters)


def test_tell_checks_its_turn_and_its_losses():
    optimizer = create_optimizer("mfo", n_dims=3, population_size=4)
    with pytest.raises(FlowmothError, match="ask"):
        optimizer.tell([1, 2, 3, 4])
    optimizer.ask()
    with pytest.raises(FlowmothError, match="each of 4"):
        optimizer.tell([1, 2])
