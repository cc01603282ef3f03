"""What records can show. A detection names those that it needs, and a source may lack some."""

from typing import Literal

Capability = Literal["connections", "ports", "outcomes", "sizes", "durations", "dns"]

CAPABILITIES: dict[Capability, str] = {
    "connections": "connection records",
    "ports": "responders' ports",
    "outcomes": "sign of whether connections were answered",
    "sizes": "byte counts",
    "durations": "durations",
    "dns": "DNS records",
}
"""Each in words that follow "has no"."""
