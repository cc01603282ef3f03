"""HTTP requests."""

from flowmoth.logkinds.conn import ENDS, OF_A_TCP_CONNECTION
from flowmoth.logkinds.declaration import Field, LogKind, Zeek

_FIELDS_OF_SIP = ("request_path", "call_id")

KIND = LogKind(
    "HTTP records",
    OF_A_TCP_CONNECTION
    | {
        "method": Field("text", "http/http_method"),
        "host": Field("text", "http/hostname"),  # the Host header, perhaps with a port
        "uri": Field("text", "http/url"),
        "user_agent": Field("text", "http/http_user_agent"),
    },
    alike=(*ENDS, "method", "host", "uri"),
    zeek=Zeek(("http",), known_by=("uri", "request_body_len"), unless=_FIELDS_OF_SIP),
    eve="http",
    names_connections=True,
)
