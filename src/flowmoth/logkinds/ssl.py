"""TLS handshakes, over TCP and in QUIC."""

import polars as pl

from flowmoth.logkinds.conn import ENDS, OF_A_CONNECTION, ORIGINATOR, RESPONDER, SERVICE
from flowmoth.logkinds.declaration import Field, Hourly, LogKind, Zeek


def _in_zeek_words(versions: pl.Series) -> pl.Series:
    """Suricata's `TLS 1.2` is `TLSv12`. Zeek's quic.log has a `version` that is not TLS's."""
    written = versions.drop_nulls().unique()
    spelled = written.str.replace(r"^TLS 1\.", "TLSv1").str.replace(r"^TLSv1$", "TLSv10")
    known = spelled.str.replace(" draft-", "-draft").str.extract(r"^((?:D?TLS|SSL)v.*)")
    return versions.replace(written, known) if len(written) else versions


KIND = LogKind(
    "TLS records",
    OF_A_CONNECTION
    | {
        "server_name": Field("text", "tls/sni|quic/sni"),  # what the client asked for
        "version": Field("word", "tls/version", tidy=_in_zeek_words),  # what the server chose
        "ja4": Field("word", "tls/ja4|quic/ja4"),  # the fingerprint of the client's hello
        # Of the server's certificate, as RFC 4514 writes names. TLS 1.3 hides it.
        "subject": Field("text", "tls/subject"),
        "issuer": Field("text", "tls/issuerdn"),
        "cert_chain_fps": Field("list"),  # each an x509 `fingerprint`, the server's own first
        "validation_status": Field("word"),  # Zeek's verdict on the chain, such as `ok`
    },
    alike=(*ENDS, "server_name"),
    zeek=Zeek(("ssl",), known_by=("server_name", "established", "ssl_history")),
    eve="tls|quic",
    names_connections=True,
    rollup=Hourly(
        "handshakes",
        ORIGINATOR,
        RESPONDER,
        key=SERVICE
        | {name: pl.col(name) for name in ("server_name", "ja4", "subject", "issuer")}
        | {
            "certificate": pl.col("cert_chain_fps").str.extract("^([^,]+)"),
            "validation_status": pl.col("validation_status"),
            "has_hello": pl.any_horizontal(pl.col("version", "ja4").is_not_null()),
        },
        only_details=True,
    ),
)
