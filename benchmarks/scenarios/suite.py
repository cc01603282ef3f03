"""Running the scenarios, each on its own."""

import numpy as np
import polars as pl

from benchmarks.scenarios.attacks import ATTACKS
from benchmarks.scenarios.lookalikes import LOOKALIKES
from flowmoth.core.events import Events
from flowmoth.core.schema import NORMAL
from flowmoth.core.tally import Tally
from flowmoth.pipeline.analyzer import judge_all
from flowmoth.pipeline.setup import Setup
from flowmoth.simulate.network import START
from flowmoth.simulate.records import finish

SCENARIOS = [
    *((family, name, make) for family, own in ATTACKS.items() for name, make in own.items()),
    *((NORMAL, name, make) for name, make in LOOKALIKES.items()),
]


def scenario_events(make, rng):
    """A scenario's parts are drafts of connections, or Events of other logs. It starts at any
    moment of an hour, since rollups cut time at the full ones.
    """
    parts, later = make(rng), pl.col("ts") + START + rng.uniform(0, 3600)
    drafts = [part for part in parts if not isinstance(part, Events)]
    steps = [part for part in parts if isinstance(part, Events)]
    others = {log: rows.with_columns(later) for log, rows in Events.concat(steps).logs()}
    if drafts:
        others["conn"] = finish([part.with_columns(later) for part in drafts], rng)
    return Events(**others)


def families_found(place, seed):
    """The families of the incidents that the scenario at this place in `SCENARIOS` gives."""
    events = scenario_events(SCENARIOS[place][2], np.random.default_rng([seed, place]))
    return sorted(judge_all([events], Setup(), Tally()).grouped.unique("id")["family"])


def is_right(place, found):
    family = SCENARIOS[place][0]
    return not found if family == NORMAL else family in found
