"""What a baseline of traffic measures, and on what scale."""

from dataclasses import replace

import numpy as np
import polars as pl

from flowmoth.core.schema import NORMAL, FeatureSpec
from flowmoth.core.splits import row_fingerprints
from flowmoth.features.encoding import Encoder, NumberScale
from flowmoth.models.calibration import Calibration
from flowmoth.models.detector import Detector
from flowmoth.models.normal_profile import NormalProfile
from flowmoth.models.scorers.fusion import Fusion, Member
from flowmoth.models.scorers.neighbors.references import normal_reference
from flowmoth.models.scorers.neighbors.scorer import Contrast, NeighborScorer
from flowmoth.models.scorers.protocol import Rows

BASELINE_COSTS = {
    "proto": 1.0,
    "service": 1.0,
    "port_role": 1.0,
    "same_network": 4.0,
    "failed": 4.0,
    "duration": 0.15,
    "orig_bytes": 0.5,
    "resp_bytes": 0.25,
    "pair_bytes_hour": 0.4,
    "pair_ports_hour": 1.0,
    "source_port_hosts_hour": 1.5,
    "triple_connections_hour": 1.2,
}
"""The cost of another category, or of a number above 1,000 that differs by a factor of e.

With every feature, a change in one or two would drown in the rest. A target's load is left out, as
it would make all the clients of a server under attack unusual. Sizes weigh little: one
connection cannot tell a download's acknowledgements or a day-long session from an upload, and the
hosts' hours can.
"""

# One fixed scale, since one fitted to the rows would let a hidden upload shrink all distances. It
# is logarithmic, and flatter below 1,000: between no data and a line of text lies nothing of note.
_KNOTS = np.log([1.0, 1e3, 1e12])
_COSTS_AT_KNOTS = np.cumsum([0.0, *np.diff(_KNOTS) * [0.3, 1.0]])
_SCALE = NumberScale(_KNOTS, _COSTS_AT_KNOTS / _COSTS_AT_KNOTS[-1], fill=0.0, logarithmic=True)

_NEGLIGIBLE_COST, _NOTABLE_COST = 1.0, 3.0
_MORE_FOR_SHORTFALL = 2.0


def usual_traffic(features: pl.DataFrame, spec: FeatureSpec, seed: int) -> Detector:
    """A detector that scores by distance to these connections. It has no threshold yet."""
    fitted = Encoder.fit(features, spec, "log")
    encoder = replace(fitted, scales=dict.fromkeys(fitted.scales, _SCALE))
    rows = Rows.encode(features, encoder)
    normal = normal_reference(encoder, rows, _weights(spec), np.random.default_rng(seed))
    return Detector(
        encoder,
        (NORMAL,),
        Fusion((Member(NeighborScorer(normal, None, _contrast(spec))),)),
        Calibration(np.zeros(1), np.inf, None),
        NormalProfile.of(rows.values, encoder.categorical),
        np.unique(row_fingerprints(features)),
        {"parts": {"fit": features.height}},
    )


def notable_score(spec: FeatureSpec, shortfall: float = 0.0) -> float:
    """The score of a connection that sends about 30 times as much as any like it.

    It rises with the `budget.shortfall`: a short stretch of traffic says little of how it varies.
    """
    distance = np.full(
        (1, 1), (_NOTABLE_COST + _MORE_FOR_SHORTFALL * shortfall) / _weights(spec).sum()
    )
    return float(_contrast(spec).score(distance)[0])


def _weights(spec: FeatureSpec) -> np.ndarray:
    costs = np.array([BASELINE_COSTS[name] for name in spec.names])
    return np.where(spec.categorical, costs, costs * _COSTS_AT_KNOTS[-1])


def _contrast(spec: FeatureSpec) -> Contrast:
    return Contrast(n_neighbors=10, resolution=float(_NEGLIGIBLE_COST / _weights(spec).sum()))
