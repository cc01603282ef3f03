"""Reading the server name in a TLS hello (RFC 8446, RFC 6066) and the head of an HTTP request."""

import numpy as np

from flowmoth.io.packets.compiling import as_int, checked_loop, checked_step
from flowmoth.io.packets.messages import HELLO

FIELDS = 4
"""Written for each message: a hello's server name, or a request's method, URI, host and agent."""
TEXT_A_BYTE = 4

_TAB, _NEWLINE, _SPACE = as_int([*b"\t\n "])
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8).copy()
_WORDS = np.frombuffer(b"host:\0user-agent:\0 http/\0", np.uint8).copy()
_HOST, _USER_AGENT, _VERSION = as_int([0, 6, 18])
_VERSION_BYTES = len(" HTTP/1.1")


@checked_step
def _put_field(text: np.ndarray, to: int, field: np.ndarray) -> int:
    for at in range(len(field)):
        byte = field[at]
        if 32 <= byte < 127:
            text[np.uint64(to)] = byte
            to += 1
        else:
            text[to], text[to + 1] = 92, 120  # \x
            text[to + 2], text[to + 3] = _HEX[byte >> 4], _HEX[byte & 15]
            to += 4
    text[to] = _TAB
    return to + 1


@checked_step
def _two(message: np.ndarray, at: int) -> int:
    """Past the end it is too large for any length or type."""
    return as_int(message[at]) << 8 | message[at + 1] if at + 1 < len(message) else 1 << 16


@checked_step
def _without_record_headers(message: np.ndarray) -> int:
    """Join what a run of TLS records carries, behind the first header. Returns where it ends."""
    at = to = 5 + _two(message, as_int(3))
    while at + 5 < len(message) and message[at] == message[0]:
        end = at + 5 + _two(message, at + 3)
        for place in range(at + 5, end if end < len(message) else len(message)):
            message[to] = message[place]
            to += 1
        at = end
    return to


@checked_step
def _server_name(hello: np.ndarray) -> tuple[bool, int, int]:
    """Whether the hello could be read that far, and where the name lies. It may have none."""
    size = 4 + _two(hello, as_int(2))
    at = 39 + (_two(hello, as_int(37)) & 0xFF)  # past the version, random bytes and session id
    at += 2 + _two(hello, at)  # cipher suites
    at += 1 + (_two(hello, at) >> 8)  # compression methods
    at += 2 if at < size else 0  # the length of the extensions
    while at < size and at + 4 <= len(hello):
        end = at + 4 + _two(hello, at + 2)
        if _two(hello, at) == 0 and end > at + 4:
            after = at + 9 + _two(hello, at + 7)
            return after <= end and after <= len(hello), at + 9, after
        at = end
    return at == size, at, at


@checked_step
def _find(message: np.ndarray, at: int, byte: int) -> int:
    while at < len(message) and message[np.uint64(at)] != byte:
        at += 1
    return at


@checked_step
def _after(line: np.ndarray, at: int, word: int) -> int:
    """Where a word ends that stands at `at` in any letter case, or 0 if it does not."""
    while _WORDS[word]:
        if not 0 <= at < len(line) or line[at] | 32 != _WORDS[word]:
            return 0
        at, word = at + 1, word + 1
    return at


@checked_step
def _trimmed(head: np.ndarray, first: int, after: int) -> tuple[int, int]:
    while first < after and head[first] <= _SPACE:
        first += 1
    while first < after and head[after - 1] <= _SPACE:
        after -= 1
    return first, after


@checked_step
def _header(head: np.ndarray, word: int) -> tuple[int, int]:
    """Where the value of the first header of this name lies."""
    start = as_int(0)
    while start < len(head):
        value_at, end = _after(head, start, word), _find(head, start, _NEWLINE)
        if value_at and end < len(head):
            return _trimmed(head, value_at, end)
        start = end + 1
    return start, start


@checked_step
def _put_request(text: np.ndarray, to: int, head: np.ndarray) -> tuple[bool, int]:
    """RFC 9112. A line whose end was not captured is left out, as half a name would mislead."""
    start = as_int(0)
    end, space = _find(head, start, _NEWLINE), _find(head, start, _SPACE)
    version_at = _trimmed(head, start, end)[1] - _VERSION_BYTES
    readable = end < len(head) and space < version_at and _after(head, version_at, _VERSION) > 0
    method, uri = (start, space if readable else start), _trimmed(head, space, version_at)
    host, agent = _header(head, _HOST), _header(head, _USER_AGENT)
    for first, after in (method, uri, host, agent):
        to = _put_field(text, to, head[first : after if after > first else first])
    return readable, to


@checked_loop
def read_web(
    bodies: np.ndarray, messages: np.ndarray, readable: np.ndarray, text: np.ndarray
) -> int:
    """Write a line of FIELDS for each MESSAGE, and say whether it was `readable`."""
    to = as_int(0)
    for index in range(len(messages)):
        message = messages[index]
        body = bodies[message.start : message.start + message.length]
        if message.kind == HELLO:
            hello = body[5 : _without_record_headers(body)]
            readable[index], first, after = _server_name(hello)
            for field in range(FIELDS):
                to = _put_field(text, to, hello[first : first if field else after])
        else:
            readable[index], to = _put_request(text, to, body)
        text[to - 1] = _NEWLINE
    return to
