"""Findings grouped into ranked incidents. Called, it is the function `flowmoth.incidents`."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any


class _AlsoTheCommand(ModuleType):
    """Importing this package binds its name in `flowmoth`, over the function of the same name."""

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return import_module("flowmoth.workflows.incidents").incidents(*arguments, **options)


sys.modules[__name__].__class__ = _AlsoTheCommand
