import pytest

from flowmoth.core.schema import Batch, ReadOptions
from flowmoth.core.tally import Tally
from flowmoth.io.discovery import find_sources
from flowmoth.io.tables.reader import read_tables


@pytest.fixture
def tally():
    return Tally()


@pytest.fixture
def read(tmp_path, tally):
    """Read a path, or a file with the given text or bytes, as one batch."""

    def read_table(content, name="flows.csv", **options):
        path = content
        if isinstance(content, str | bytes):
            path = tmp_path / name
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        batches = read_tables(find_sources(path, tally), ReadOptions(**options), tally)
        return Batch.concat(list(batches))

    return read_table
