import re
from pathlib import Path

import numpy as np
import pytest

from flowmoth.core.memory import untouched_zeros


def test_it_is_a_writable_array_of_zeros():
    table = untouched_zeros(1000, [("key", np.uint64), ("rows", np.int32)])
    table["rows"][7] += 3
    assert table["rows"].tolist() == [0] * 7 + [3] + [0] * 992


@pytest.mark.skipif(
    not Path("/sys/kernel/mm/transparent_hugepage").exists(), reason="needs Linux's huge pages"
)
def test_the_kernel_may_not_fill_it_with_huge_pages():
    table = untouched_zeros(1 << 22, np.int64)
    regions = re.findall(
        r"(?ms)^(\w+)-(\w+) .*?^VmFlags:(.*?)$", Path("/proc/self/smaps").read_text()
    )
    (flags,) = (f for low, high, f in regions if int(low, 16) <= table.ctypes.data < int(high, 16))
    assert "nh" in flags.split()
