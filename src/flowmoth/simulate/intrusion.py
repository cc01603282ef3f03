"""An intrusion in several steps: an infection, its channel, a move to another desk, an upload."""

from typing import NamedTuple

import numpy as np
import polars as pl

from flowmoth.simulate.attacks import ATTACKS, cast
from flowmoth.simulate.office import Period, lookups
from flowmoth.simulate.records import around, draft

CONTROLLER_NAME = "sync.cloud-updates.example"

_SLEEP_SECONDS, _JITTER, _CALLS_A_LOOKUP = 60.0, 0.2, 5
_INFECTION, _MOVE, _UPLOAD = 0.1, 0.45, 0.75  # as shares of the period


class Intrusion(NamedTuple):
    """Who takes part. No attack of the same `cast_seed` uses them, while there are enough."""

    controller: int
    first: int
    second: int

    @classmethod
    def draw(cls, period: Period, cast_seed: np.random.SeedSequence) -> "Intrusion":
        own, other = (cast(period, len(ATTACKS) + turn, cast_seed) for turn in range(2))
        return cls(own.outsider, own.desk, other.desk)

    def traffic(self, period: Period) -> list[pl.DataFrame]:
        infected, moved, uploaded = (
            period.start + share * period.seconds for share in (_INFECTION, _MOVE, _UPLOAD)
        )
        steps = {
            "beacon": [
                *self._calls(period, self.first, infected),
                *self._calls(period, self.second, moved + 30),
            ],
            "lateral movement": [self._move(moved)],
            "upload": [self._upload(period, uploaded)],
        }
        return [
            rows.with_columns(label=pl.lit(family), family=pl.lit(family))
            for family, drafts in steps.items()
            for rows in drafts
        ]

    def _calls(self, period: Period, desk: int, since: float) -> list[pl.DataFrame]:
        rng, most = period.rng, int(period.seconds / (_SLEEP_SECONDS * (1 - _JITTER))) + 1
        sleeps = _SLEEP_SECONDS * rng.uniform(1 - _JITTER, 1 + _JITTER, most)
        times = since + np.cumsum(sleeps) - sleeps[0]
        times = times[times < period.start + period.seconds]
        calls = draft(
            times,
            orig=desk,
            resp=self.controller,
            port=443,
            service="ssl",
            duration=around(rng, len(times), 0.3, 0.2),
            orig_bytes=around(rng, len(times), 910, 0.02),
            resp_bytes=around(rng, len(times), 2400, 0.02),
        )
        return [lookups(rng, times[::_CALLS_A_LOOKUP] - 0.1, desk, self.controller), calls]

    def _move(self, time: float) -> pl.DataFrame:
        """A program is copied over SMB, and started through RPC's mapper and the port it names."""
        return draft(
            time + np.array([0.0, 9.0, 9.5]),
            orig=self.first,
            resp=self.second,
            port=np.array([445, 135, 49667]),
            service=pl.Series(["smb", "dce_rpc", "dce_rpc"]),
            duration=np.array([24.0, 0.4, 6.0]),
            orig_bytes=np.array([380_000, 330, 5200]),
            resp_bytes=np.array([9400, 280, 2100]),
        )

    def _upload(self, period: Period, time: float) -> pl.DataFrame:
        sent = period.rng.uniform(12e6, 20e6, 3)
        return draft(
            time + 0.02 * period.seconds * np.arange(len(sent)),
            orig=self.first,
            resp=self.controller,
            port=443,
            service="ssl",
            duration=sent / 0.6e6,
            orig_bytes=sent,
            resp_bytes=around(period.rng, len(sent), 6000, 0.2),
        )
