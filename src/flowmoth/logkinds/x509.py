"""Certificates. A sensor lists each about once a day, however many handshakes show it."""

import polars as pl

from flowmoth.logkinds.declaration import Field, Hourly, LogKind, Zeek

KIND = LogKind(
    "certificates",
    {
        "ts": Field("time"),
        "id": Field("word"),  # of the file that held it, before Zeek 4.1
        "fingerprint": Field("word"),  # its SHA-256 in hexadecimal, since Zeek 4.1
        "certificate.subject": Field("text"),  # as RFC 4514 writes names
        "certificate.issuer": Field("text"),
        "certificate.not_valid_before": Field("time"),
        "certificate.not_valid_after": Field("time"),
        "san.dns": Field("list"),  # the names that it is for
    },
    alike=("id", "fingerprint"),
    zeek=Zeek(("x509",), known_by=("certificate.not_valid_after", "certificate_not_valid_after")),
    # Before fingerprints, Zeek wrote the subject and issuer in ssl.log too.
    rollup=Hourly(
        "certificates",
        source=pl.col("fingerprint").str.head(2),
        key={
            "certificate": pl.col("fingerprint"),
            "subject": pl.col("certificate.subject"),
            "issuer": pl.col("certificate.issuer"),
        },
        where=pl.col("fingerprint").is_not_null(),
    ),
)
