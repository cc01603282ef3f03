"""The certificates that servers show before TLS 1.3 (RFC 5246, 7.4.2), in Zeek's terms."""

import re
import threading
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple, TypeVar

import polars as pl
from cryptography import x509
from cryptography.x509.oid import NameOID

from flowmoth.core.events import LOG_SCHEMAS
from flowmoth.core.tally import Tally

RELOG_SECONDS = 86_400.0
MAX_REMEMBERED = 1 << 16

# OpenSSL's names, which Zeek writes, for attributes that RFC 4514 would give as numbers.
_ATTRIBUTES = {
    NameOID.EMAIL_ADDRESS: "emailAddress",
    NameOID.SERIAL_NUMBER: "serialNumber",
    NameOID.BUSINESS_CATEGORY: "businessCategory",
    NameOID.POSTAL_CODE: "postalCode",
    NameOID.STREET_ADDRESS: "street",
    NameOID.JURISDICTION_COUNTRY_NAME: "jurisdictionC",
    NameOID.JURISDICTION_STATE_OR_PROVINCE_NAME: "jurisdictionST",
    NameOID.JURISDICTION_LOCALITY_NAME: "jurisdictionL",
    NameOID.UNSTRUCTURED_NAME: "unstructuredName",
    NameOID.DN_QUALIFIER: "dnQualifier",
}
_UNPRINTABLE, _UNFIT_FOR_A_LIST = re.compile(rb"[^ -~]"), re.compile(rb"[^ -~]|,")
_WARNINGS_LOCK = threading.Lock()  # the filters of warnings are shared by all threads

Value = TypeVar("Value")


class Certificate(NamedTuple):
    """The fields of an x509 record after its `id`. What cannot be read is None."""

    fingerprint: str
    subject: str | None = None
    issuer: str | None = None
    not_valid_before: float | None = None
    not_valid_after: float | None = None
    names: str | None = None


class Certificates:
    """Lists a certificate when it is first shown, and again after a day, as Zeek does."""

    def __init__(self, tally: Tally):
        self._tally = tally
        self._listed: OrderedDict[str, float] = OrderedDict()
        self._records: list[tuple[object, ...]] = []

    def shown(self, message: bytes, time: float) -> tuple[str | None, str | None, str | None]:
        """The `subject`, `issuer` and `cert_chain_fps` of a Certificate message's body."""
        chain = _chain(message)
        for certificate in chain:
            listed = self._listed.get(certificate.fingerprint)
            if listed is None or abs(time - listed) >= RELOG_SECONDS:
                self._list(certificate, time)
        if not chain:
            return None, None, None
        return chain[0].subject, chain[0].issuer, ",".join(one.fingerprint for one in chain)

    def take(self) -> pl.DataFrame:
        records, self._records = self._records, []
        return pl.DataFrame(records, LOG_SCHEMAS["x509"], orient="row")

    def _list(self, certificate: Certificate, time: float) -> None:
        self._listed[certificate.fingerprint] = time
        if len(self._listed) > MAX_REMEMBERED:
            self._listed.popitem(last=False)
        self._records.append((time, None, *certificate))
        if certificate == Certificate(certificate.fingerprint):
            self._tally.add("repaired", "malformed certificates listed by fingerprint alone", 1)


@lru_cache(maxsize=1024)
def _chain(message: bytes) -> tuple[Certificate, ...]:
    return tuple(map(read_certificate, _whole_certificates(message)))


def _whole_certificates(message: bytes) -> Iterator[bytes]:
    at = 3
    while (size := int.from_bytes(message[at : at + 3])) and at + 3 + size <= len(message):
        yield message[at + 3 : at + 3 + size]
        at += 3 + size


@lru_cache(maxsize=1024)
def read_certificate(der: bytes) -> Certificate:
    """Each part is read by itself, so that a malformed one does not cost the others."""
    fingerprint = sha256(der).hexdigest()
    with _WARNINGS_LOCK, warnings.catch_warnings(action="ignore"):
        parsed = _or_none(lambda: x509.load_der_x509_certificate(der))
        if parsed is None:
            return Certificate(fingerprint)
        return Certificate(
            fingerprint,
            _or_none(lambda: _name_text(parsed.subject)),
            _or_none(lambda: _name_text(parsed.issuer)),
            _or_none(lambda: parsed.not_valid_before_utc.timestamp()),
            _or_none(lambda: parsed.not_valid_after_utc.timestamp()),
            _or_none(lambda: _dns_names(parsed)),
        )


def _or_none(read: Callable[[], Value]) -> Value | None:
    try:
        return read()
    except Exception:  # the library's errors for malformed certificates share no other base
        return None


def _name_text(name: x509.Name) -> str | None:
    text = name.rfc4514_string(_ATTRIBUTES).encode()
    return _UNPRINTABLE.sub(lambda byte: b"\\%02X" % byte[0][0], text).decode() or None


def _dns_names(certificate: x509.Certificate) -> str | None:
    alternatives = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName)
    names = (
        _UNFIT_FOR_A_LIST.sub(lambda byte: b"\\x%02x" % byte[0][0], name.encode())
        for name in alternatives.value.get_values_for_type(x509.DNSName)
    )
    return b",".join(names).decode() or None
