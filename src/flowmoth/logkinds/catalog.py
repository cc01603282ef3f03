"""Every log kind, found by listing the package."""

import pkgutil
from importlib import import_module

from flowmoth import logkinds
from flowmoth.logkinds.declaration import LogKind

_NAMES = [module.name for module in pkgutil.iter_modules(logkinds.__path__)]

KINDS: dict[str, LogKind] = {
    name: module.KIND
    for name in sorted(_NAMES, key=lambda name: (name != "conn", name))
    if hasattr(module := import_module(f"{logkinds.__name__}.{name}"), "KIND")
}
"""By the name of its file. Connections come first, since most inputs are expected to have them."""
