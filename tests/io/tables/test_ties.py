from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from flowmoth.core.schema import ReadOptions
from flowmoth.core.tally import Tally
from flowmoth.errors import InputError
from flowmoth.io.tables.reader import frame_batch

MOMENTS = [datetime(2024, 5, 10, tzinfo=UTC) + timedelta(minutes=200 * n) for n in range(40)]
SECONDS = [moment.timestamp() for moment in MOMENTS]


def read(times=SECONDS, **options):
    columns = {"timestamp": times, "site": [*"abcd"] * 10, "size": np.arange(40) % 7 / 2}
    frame = pl.DataFrame(columns | {"label": ["normal"] * 25 + ["dos"] * 15})
    return frame_batch(frame, ReadOptions(**options), Tally())


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%SZ",
        "%Y-%m-%d %H:%M:%S.%f",
        "%Y-%m-%d %H:%M:%S+00:00",
        "%d/%m/%Y %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%d.%m.%Y %H:%M:%S",
        "%d-%b-%Y %H:%M",
    ],
)
def test_a_tables_own_times_are_context(form):
    batch = read([moment.strftime(form) for moment in MOMENTS])
    assert batch.context["time"].to_list() == pytest.approx(SECONDS, abs=0.01)
    assert batch.spec.names == ["site", "size"]


@pytest.mark.parametrize("times", [MOMENTS, SECONDS, [int(s * 1000) for s in SECONDS]])
def test_typed_times_become_seconds(times):
    assert read(times).context["time"].to_list() == pytest.approx(SECONDS, abs=0.01)


def test_a_group_is_no_feature_and_takes_the_place_of_the_time():
    batch = read(group="Site")
    assert (batch.spec.names, batch.context.columns) == (["size"], ["group"])
    assert read(group="site", time="timestamp").context.columns == ["group", "time"]
    assert read(time="none").context is None


def test_a_wrong_column_is_refused():
    with pytest.raises(InputError, match="--group 'host' matches no column"):
        read(group="host")
    with pytest.raises(InputError, match="'site' holds neither numbers nor times"):
        read(time="site")
