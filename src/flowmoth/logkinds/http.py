"""HTTP requests, each with its response."""

import polars as pl

from flowmoth.logkinds.conn import ENDS, OF_A_TCP_CONNECTION
from flowmoth.logkinds.declaration import Field, LogKind, Zeek

_FIELDS_OF_SIP = ("request_path", "call_id")


def bare_url(urls: pl.Series) -> pl.Series:
    """Without the parts that may be secret: user and password, parameters, query and fragment."""
    public = urls.str.replace(r"^([^/?#]*//)?[^/?#]*@", "${1}")
    return public.str.extract(r"^([^?#;]+)")


def media_type(content_types: pl.Series) -> pl.Series:
    """A Content-Type as a list of one, in lower case and without its parameters."""
    return content_types.str.extract(r"^\s*([^\s;,]+)").str.to_lowercase()


KIND = LogKind(
    "HTTP records",
    OF_A_TCP_CONNECTION
    | {
        "method": Field("text", "http/http_method"),
        "host": Field("text", "http/hostname"),  # the Host header, perhaps with a port
        "uri": Field("text", "http/url"),
        "user_agent": Field("text", "http/http_user_agent"),
        "referrer": Field("text", "http/http_refer", tidy=bare_url),
        "request_body_len": Field("count"),
        "status_code": Field("small count", "http/status"),  # null without a response
        # Zeek judges by the body. Others give the Content-Type, unless they see a program.
        "resp_mime_types": Field("list"),
    },
    alike=(*ENDS, "method", "host", "uri"),
    zeek=Zeek(("http",), known_by=("uri", "request_body_len"), unless=_FIELDS_OF_SIP),
    eve="http",
    names_connections=True,
)
