import gc
import logging

from flowmoth.core.jit import _CompileNotice, kernel


def test_a_kernel_works_where_no_cache_can_be_written_and_says_that_it_compiles(
    caplog, monkeypatch
):
    # Code that has no file has no cache folder, as in a read-only install.
    module = {"__name__": "flowmoth.example"}
    exec("def double(x): return 2 * x", module)
    monkeypatch.setattr(_CompileNotice, "told", False)
    with caplog.at_level(logging.INFO, "flowmoth"):
        assert kernel()(module["double"])(21) == 42
    assert "Compiling" in caplog.text
    assert gc.isenabled()
