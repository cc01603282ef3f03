"""SSH sessions, with what the sensor made of their authentication."""

import polars as pl

from flowmoth.logkinds.conn import ENDS, OF_A_TCP_CONNECTION, ORIGINATOR, RESPONDER, SERVICE
from flowmoth.logkinds.declaration import Field, Hourly, LogKind, Zeek

_SUCCESS, _ATTEMPTS = pl.col("auth_success"), pl.col("auth_attempts")

KIND = LogKind(
    "SSH records",
    OF_A_TCP_CONNECTION
    | {
        "auth_attempts": Field("small count"),
        "auth_success": Field("truth"),  # null when the sensor could not tell
    },
    alike=ENDS,
    zeek=Zeek(("ssh",), known_by=("auth_attempts", "auth_success", "cipher_alg")),
    eve="ssh",
    rollup=Hourly(
        "logins",
        ORIGINATOR,
        RESPONDER,
        key=SERVICE,
        sums={
            "attempts": _ATTEMPTS,
            "failures": ~_SUCCESS | (_SUCCESS.is_null() & (_ATTEMPTS > 0)),
            "successes": _SUCCESS,
        },
        maxima={"last_success": pl.when(_SUCCESS).then("ts")},
    ),
)
