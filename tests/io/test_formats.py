import pytest

from flowmoth.errors import InputError
from flowmoth.io.formats import detect_format
from flowmoth.io.sources import Source


def format_of(content, tmp_path):
    (path := tmp_path / "misleading.csv").write_bytes(content)
    return detect_format(Source(path))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"\xd4\xc3\xb2\xa1\2\0\4\0", "pcap"),
        (b"\n\r\r\n\x1c\0\0\0", "pcapng"),
        (b"#separator \\x09\n#fields\tts\n", "zeek-tsv"),
        (b'{"ts":1,"id.orig_h":"10.0.0.1"}\n', "zeek-json"),
        (b'{"timestamp":"x","event_type":"flow"}\n', "eve"),
        (b"StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr\n", "argus"),
        (b"ts,te,td,sa,da,sp,dp\n", "nfdump"),
        (b"ts|uid|id.orig_h|id.resp_h\n", "connections"),
        (b"% note\n@RELATION flows\n", "arff"),
        (b"PAR1,PAR2\n1,2\n", "csv"),
    ],
)
def test_formats_are_known_by_content(tmp_path, content, expected):
    assert format_of(content, tmp_path) == expected


@pytest.mark.parametrize(
    ("content", "what"),
    [
        (b"\x04\x22\x4d\x18\0", "lz4 -dc"),
        (b"\xd0\xcf\x11\xe0\0", "save it as plain xlsx"),
        (b"<!DOCTYPE html><title>404</title>", "failed download"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"a.csv".ljust(257, b"\0") + b"ustar\0", "archive inside an archive"),
        ("size,label\n".encode("utf-16-le"), "UTF-16 without a byte-order mark"),
        (b'{"name": 1}', "no log of Suricata, .* or Zeek"),
        (b"\x7fELF\2\1\1\0\0", "its content is binary"),
    ],
)
def test_other_files_are_named_for_what_they_are(tmp_path, content, what):
    with pytest.raises(InputError, match=what):
        format_of(content, tmp_path)
