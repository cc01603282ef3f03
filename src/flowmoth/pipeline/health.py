"""What a live run says of its input: that it is silent or skipped, and how much was read."""

import logging
import time
from collections import Counter
from collections.abc import Callable

from flowmoth.core.tally import Tally
from flowmoth.core.units import time_text

SILENCE_SECONDS = 300.0
TALLY_SECONDS = 3600.0

_FEWEST_SKIPPED = 10
_LOG = logging.getLogger("flowmoth")


class Health:
    """It goes by the tally. A warning comes when trouble begins, and hourly while it lasts."""

    def __init__(self, tally: Tally, seconds: Callable[[], float] = time.monotonic) -> None:
        self._tally, self._seconds = tally, seconds
        self._heard = self._weighed = self._told = seconds()
        self._read = 0
        self._counts = self._copy_of_counts()
        self._is_silent = self._is_skipping = False

    def check(self) -> None:
        now, read = self._seconds(), self._tally.total("read")
        if read > self._read:
            if self._is_silent:
                _LOG.info(f"the input goes on, after {time_text(now - self._heard)} of silence")
            self._read, self._heard, self._is_silent = read, now, False
        hourly = now - self._told >= TALLY_SECONDS
        if now - self._heard >= SILENCE_SECONDS and (hourly or not self._is_silent):
            self._is_silent = True
            _LOG.warning(f"the input has been silent for {time_text(now - self._heard)}")
        if hourly:
            self._told, self._is_skipping = now, False
            _LOG.info(f"so far: {self._summary()}")
        if now - self._weighed >= SILENCE_SECONDS / 5:
            self._weighed = now
            self._weigh_skipping()

    def _weigh_skipping(self) -> None:
        """Records of other kinds are skipped all day. Damage, or nothing else, is trouble."""
        before, now = self._counts, self._copy_of_counts()
        read, made, skipped = (now[key] - before[key] for key in ("read", "made", "skipped"))
        if read.total() < _FEWEST_SKIPPED:
            return
        self._counts = now
        damaged = skipped["damaged log records"]
        nothing_else = not made.total() and skipped.total() >= 0.9 * read.total()
        trouble = damaged >= max(_FEWEST_SKIPPED, 0.1 * read.total()) or nothing_else
        if trouble and not self._is_skipping:
            _LOG.warning(f"the input is being skipped: of {_listed(read)}, {_listed(skipped)}")
        self._is_skipping = trouble

    def _copy_of_counts(self) -> dict[str, Counter[str]]:
        return {
            key: Counter(self._tally.counts.get(key, {})) for key in ("read", "made", "skipped")
        }

    def _summary(self) -> str:
        counts = self._tally.counts.items()
        return "; ".join(f"{key} {_listed(own)}" for key, own in counts if own) or "nothing read"


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.items())
