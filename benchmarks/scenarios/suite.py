"""All the scenarios as one stream, each in a day of its own."""

import numpy as np
import polars as pl

from benchmarks.scenarios.attacks import ATTACKS
from benchmarks.scenarios.lookalikes import LOOKALIKES
from flowmoth.core.schema import NORMAL
from flowmoth.core.tally import Tally
from flowmoth.features.windows.counter import WindowFeatures
from flowmoth.pipeline.traffic import find_incidents
from flowmoth.simulate.network import START
from flowmoth.simulate.records import finish

DAY = 86400.0

SCENARIOS = [
    *((family, name, make) for family, own in ATTACKS.items() for name, make in own.items()),
    *((NORMAL, name, make) for name, make in LOOKALIKES.items()),
]


def scenario_batches(seed):
    drafts = [
        part.with_columns(pl.col("ts") + START + DAY * place)
        for place, (_, _, make) in enumerate(SCENARIOS)
        for part in make(np.random.default_rng([seed, place]))
    ]
    connections = finish(drafts, np.random.default_rng(seed))
    return map(WindowFeatures(Tally()).push, connections.iter_slices(1 << 15))


def scenario_at(time):
    """The place in `SCENARIOS` of the one that runs at this time, or at each of these."""
    return np.round((time - START) / DAY).astype(int)


def families_found(batches):
    """For each scenario's family and name, the families of its incidents."""
    found = {(family, name): [] for family, name, _ in SCENARIOS}
    for incident in find_incidents(batches, None, tally=Tally(), n_jobs=1):
        found[SCENARIOS[scenario_at(np.float64(incident.start))][:2]].append(incident.family)
    return found
