"""Certificates. A sensor lists each about once a day, however many handshakes show it."""

from flowmoth.logkinds.declaration import Field, LogKind, Zeek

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
)
