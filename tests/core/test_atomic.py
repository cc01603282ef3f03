import errno

import pytest

from flowmoth.core.atomic import atomic_write, check_output
from flowmoth.errors import OutputError


@pytest.mark.parametrize(
    ("failure", "seen"),
    [(OSError(errno.ENOSPC, "No space left"), OutputError), (KeyboardInterrupt, KeyboardInterrupt)],
)
def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, failure, seen):
    def write_half():
        with atomic_write(path) as file:
            file.write(b"ne")
            raise failure

    path = tmp_path / "model"
    path.write_bytes(b"old")
    with pytest.raises(seen):
        write_half()
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_new_version_keeps_the_link_and_the_permissions(tmp_path):
    real, link = tmp_path / "real", tmp_path / "link"
    real.touch(mode=0o600)
    link.symlink_to(real)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == (b"new", 0o600)


def test_an_output_may_not_be_an_input_under_any_name(tmp_path):
    source, alias = tmp_path / "in.csv", tmp_path / "alias.csv"
    source.touch()
    alias.hardlink_to(source)
    for output, given in ((alias, source), (source, tmp_path)):
        with pytest.raises(OutputError, match="one of the inputs"):
            check_output(output, [given])
    with pytest.raises(OutputError, match="folder does not exist"):
        check_output(tmp_path / "absent" / "out", [])
