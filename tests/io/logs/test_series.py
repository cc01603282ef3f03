import gzip

import flowmoth
from flowmoth.core.tally import Tally
from tests.io.logs.samples import AWS_HEADER, AWS_ROWS, AZURE_TUPLES, azure

OUTLINE = "ts", "id.orig_h", "conn_state", "orig_bytes", "resp_bytes"


def connections(path, tally=None):
    return flowmoth.read(path, tally=tally or Tally()).context.select(OUTLINE).rows()


def test_connections_are_joined_across_aws_files(tmp_path):
    (tmp_path / "whole").write_text(AWS_ROWS)
    (folder := tmp_path / "logs").mkdir()
    rows = AWS_ROWS.splitlines(keepends=True)
    for name, part in {"a": rows[::2], "b": rows[1::2]}.items():
        (folder / name).write_text(AWS_HEADER + "".join(part))
    assert connections(folder) == connections(tmp_path / "whole")
    for name in "ab":
        (folder / f"{name}.gz").write_bytes(gzip.compress((folder / name).read_bytes()))
    assert connections(folder) == connections(tmp_path / "whole")


def test_azure_files_come_by_time_and_a_cut_one_is_named(tmp_path):
    (tmp_path / "whole").write_text(azure(*AZURE_TUPLES))
    (folder := tmp_path / "logs").mkdir()
    (folder / "h=9").write_text(azure(*AZURE_TUPLES[:3])[:-3])
    (folder / "h=10").write_text(azure(*AZURE_TUPLES[3:]))
    assert connections(folder, tally := Tally()) == connections(tmp_path / "whole")
    assert tally.unreadable == [f"{folder / 'h=9'} was cut short"]
