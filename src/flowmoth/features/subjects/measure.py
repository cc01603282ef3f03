"""A measure of a subject, and the means to declare one."""

from typing import NamedTuple

import polars as pl

from flowmoth.core.finding import DIRECTIONS
from flowmoth.features.connection import PORT_ROLES


class Measure(NamedTuple):
    """A column that rules can test and wording can quote."""

    name: str
    description: str
    unit: str = ""
    """`share`, `s`, `bytes`, a plural noun, or `text` for what can only be quoted."""
    most: float = 1.0
    """The top of its usual range. Above 1 the scale is logarithmic."""
    categories: tuple[str, ...] = ()
    least: float = 0.0
    """The bottom of its usual range. Below 0 the scale is linear."""


def count(name: str, description: str, unit: str) -> Measure:
    return Measure(name, description, unit, 1e6)


def share(name: str, description: str) -> Measure:
    return Measure(name, description, "share")


def size(name: str, description: str) -> Measure:
    return Measure(name, description, "bytes", 1e12)


def seconds(name: str, description: str) -> Measure:
    return Measure(name, description, "s", 1e7)


def category(name: str, description: str, *categories: str) -> Measure:
    return Measure(name, description, categories=categories)


def text(name: str, description: str) -> Measure:
    return Measure(name, description, "text")


DIRECTION = category("direction", "the direction", *DIRECTIONS)
ROLE = category("role", "the port's use", *PORT_ROLES)
PROTO = category("proto", "the transport", "tcp", "udp", "icmp", "unknown_transport")
PORT = Measure("port", "the port", "port", 65535)


def either(condition: pl.Expr, then: str, otherwise: str) -> pl.Expr:
    return pl.when(condition).then(pl.lit(then)).otherwise(pl.lit(otherwise))
