"""What simulated hosts are called, and the dns, ssl and http records that say so."""

from ipaddress import IPv4Address
from itertools import product

import polars as pl

from flowmoth.core.events import Events
from flowmoth.core.schema import CONNECTION_SCHEMA
from flowmoth.logkinds.catalog import KINDS
from flowmoth.simulate import messages
from flowmoth.simulate.office import MAIL_SERVER, SITES, UPDATE_SERVER, WEB_SERVER

# Well-known names on documentation addresses. No such site has a part in the simulation.
_DOMAINS = (
    "google.com", "microsoft.com", "wikipedia.org", "apple.com", "amazon.com", "linkedin.com",
    "youtube.com", "office.com", "mozilla.org", "bing.com", "adobe.com", "zoom.us", "bbc.co.uk",
    "nytimes.com", "yahoo.com", "reddit.com", "cnn.com", "ebay.com", "paypal.com", "spotify.com",
    "salesforce.com", "oracle.com", "ibm.com", "cisco.com", "intel.com", "booking.com",
    "theguardian.com", "reuters.com", "imdb.com", "netflix.com", "python.org", "debian.org",
    "ubuntu.com", "apache.org", "w3.org", "nih.gov",
)  # fmt: skip
_PREFIXES = ("www", "static", "api", "login", "img", "help", "news")
_SITE_NAMES = (f"{prefix}.{domain}" for prefix, domain in product(_PREFIXES, _DOMAINS))

OFFICE_NAMES = dict(zip(SITES.tolist(), _SITE_NAMES, strict=False)) | {
    UPDATE_SERVER: "update.microsoft.com",
    MAIL_SERVER: "mail.office.example",
    WEB_SERVER: "www.office.example",
}
"""By address."""
_BROWSER = "Mozilla/5.0"


def with_names(rows: pl.DataFrame, names: dict[int, str]) -> Events:
    """The records of connections with a `subject`. Their sizes are fitted to their messages."""
    addresses = {number: str(IPv4Address(number)) for number in names}
    name = pl.col("subject").replace_strict(names, default=None, return_dtype=pl.String)
    address = pl.col("subject").replace_strict(addresses, default=None, return_dtype=pl.String)
    answered = pl.when(pl.col("resp_pkts") > 0)
    rows = rows.with_columns(
        query=name,
        qtype_name=pl.lit("A"),
        rcode_name=answered.then(pl.lit("NOERROR")),
        answers=answered.then(address),
        server_name=name,
        ja4=pl.when(name.is_null())
        .then(pl.lit(messages.NAMELESS_JA4))
        .otherwise(pl.lit(messages.NAMED_JA4)),
        method=pl.lit("GET"),
        host=name.fill_null(pl.col("id.resp_h")),
        uri=pl.lit("/"),
        user_agent=pl.lit(_BROWSER),
        request_body_len=pl.lit(0, pl.Int64),
        status_code=pl.when(pl.col("resp_bytes") >= len(messages.HTTP_RESPONSE)).then(200),
    )
    fields = rows.drop("subject")  # which is no certificate's
    logs = {
        log: pl.concat([KINDS[log].empty, fields.filter(service=log)], how="diagonal")
        .select(*KINDS[log].fields)
        .sort("ts")
        for log in ("dns", "ssl", "http")
    }
    return Events(logs, conn=_fitted(rows).select(CONNECTION_SCHEMA.names()))


def _fitted(rows: pl.DataFrame) -> pl.DataFrame:
    """A lookup is as long as its messages, and a session at least as long as its first."""
    service, sent, received = pl.col("service"), pl.col("orig_bytes"), pl.col("resp_bytes")
    letters = pl.col("host").str.len_bytes().cast(pl.Int64) - 1
    lookup = pl.when(service == "dns", sent.is_not_null())
    hello = len(messages.tls_hello("x")) + letters
    request = len(messages.http_request("GET", "/", "x", _BROWSER)) + letters
    return rows.with_columns(
        orig_bytes=lookup.then(len(messages.dns_query("x")) + letters)
        .when(service == "ssl")
        .then(sent.clip(hello))
        .when(service == "http")
        .then(sent.clip(request))
        .otherwise(sent),
        resp_bytes=lookup.then(len(messages.dns_response("x", "0.0.0.0")) + letters).otherwise(
            received
        ),
    )
