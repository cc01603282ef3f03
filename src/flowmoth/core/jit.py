"""The one way in which flowmoth compiles a hot loop."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import event


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile with Numba, without the GIL, cached on disk where a folder is writable.

    The cache notices edits to the kernel's own file only, so keep its helpers in that file.
    """

    def compile_lazily(function: Callable[..., Any]) -> Any:
        dispatcher = numba.njit(nogil=True, **options)(function)
        # Numba raises when no cache folder is writable, as in a read-only install.
        with suppress(RuntimeError):
            dispatcher.enable_caching()
        return dispatcher

    return compile_lazily


class _CompileNotice(event.Listener):
    """Says once why the first run is slow. A cache hit raises no compile event."""

    told = False

    def on_start(self, started: Any) -> None:
        module = started.data["dispatcher"].py_func.__module__ or ""
        if not self.told and module.startswith("flowmoth"):
            _CompileNotice.told = True
            logging.getLogger("flowmoth").info("Compiling for this machine; later runs skip this.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
