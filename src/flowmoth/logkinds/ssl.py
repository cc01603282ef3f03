"""TLS handshakes."""

from flowmoth.logkinds.conn import ENDS, OF_A_CONNECTION
from flowmoth.logkinds.declaration import Field, LogKind, Zeek

KIND = LogKind(
    "TLS records",
    OF_A_CONNECTION | {"server_name": Field("text", "tls/sni")},  # what the client asked for
    alike=(*ENDS, "server_name"),
    zeek=Zeek(("ssl",), known_by=("server_name", "established", "ssl_history")),
    eve="tls",
    names_connections=True,
)
