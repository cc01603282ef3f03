import ipaddress

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

from flowmoth.core.addresses import Networks
from flowmoth.core.cuts import bucket_of, cuts
from flowmoth.core.groups import looked_up, order_within

rng = np.random.default_rng(0)
ROWS = pl.DataFrame(
    {
        "name": [None if n == 0 else f"host {n}" for n in rng.zipf(1.5, 3000) % 50],
        "port": rng.integers(20, size=3000),
        "size": rng.integers(1000, size=3000),
        "start": rng.random(3000),
    }
)


def test_looking_up_equals_a_plain_join():
    key, table = ("name", "port"), ROWS.unique(["name", "port"], maintain_order=True)[::2]
    for known in (table, table.clear()):
        plain = ROWS.select(key).join(known, key, "left", nulls_equal=True, maintain_order="left")
        assert_frame_equal(looked_up(ROWS, known, *key), plain.drop(key))


def test_the_order_within_groups_equals_a_plain_sort():
    order = order_within(ROWS["port"].to_numpy(), ROWS["start"].to_numpy())
    assert_frame_equal(ROWS[order], ROWS.sort("port", "start"))


def test_cuts_hold_each_row_once_and_split_only_what_is_too_large():
    found = list(cuts(ROWS.lazy(), (bucket_of("name"), pl.col("port")), 200, 400))
    parts = [ROWS.filter(cut.wanted) for cut in found]
    assert_frame_equal(pl.concat(parts), ROWS, check_row_order=False)
    assert max(map(len, parts)) <= 400
    split = {
        name for cut, part in zip(found, parts, strict=True) if cut.within for name in part["name"]
    }
    assert split == set(ROWS.filter(pl.len().over("name") > 400)["name"]) != set()


def test_networks_hold_what_the_standard_library_says():
    listed = ["10.0.0.0/8", "10.1.0.0/16", "12.3.4.5", "12.3.4.8/30", "2001:db8::/32", "::/1"]
    texts = ["9.255.255.255", "10.0.0.0", "10.200.0.1", "11.0.0.0", "::1", "2001:db9::", "ff02::1"]
    texts += [f"12.3.4.{n}" for n in range(16)]
    for some in (listed, listed[:5], ["0.0.0.0/0"], ["::/0"], []):
        networks = list(map(ipaddress.ip_network, some))
        plain = [any(ipaddress.ip_address(text) in one for one in networks) for text in texts]
        assert Networks(some).holds_text(pl.Series([*texts, "a name"])).to_list() == [*plain, False]
