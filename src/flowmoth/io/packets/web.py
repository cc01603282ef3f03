"""Reading TLS hellos (RFC 8446, RFC 6066) and the heads of HTTP messages (RFC 9112).

The steps share a file because the compile cache requires it.
"""

import numpy as np

from flowmoth.io.packets.compiling import Record, as_int, checked_loop, checked_step
from flowmoth.io.packets.messages import HELLO, REQUEST, SERVER_HELLO

FOUND = np.dtype(
    [
        ("chain_from", "i4"),  # where in a server's message its certificates lie
        ("chain_to", "i4"),
        ("spans", "i4", (6, 2)),  # where the value of each of the wanted headers lies
        ("version", "i4"),  # that the server chose
        ("readable", "?"),  # of a client's message
    ],
    align=True,
)
TEXT_A_BYTE, TEXT_A_MESSAGE = 4, 32

_TAB, _NEWLINE, _SPACE, _COMMA = as_int([*b"\t\n ,"])
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8).copy()
_TEXT = (
    b"host:\0user-agent:\0referer:\0content-length:\0transfer-encoding:\0content-type:\0 http/\0"
)
_WORDS = np.frombuffer(_TEXT, np.uint8).copy()
_REQUEST_HEADERS = as_int([0, *np.flatnonzero(_WORDS == 0)[:4] + 1])
_RESPONSE_HEADERS, _VERSION = as_int([_TEXT.index(b"content-type")]), as_int(_TEXT.index(b" http/"))
_VERSION_BYTES = len(" HTTP/1.1")
_SERVER_NAME, _ALGORITHMS, _PROTOCOLS, _VERSIONS = as_int([0, 13, 16, 43])
_CERTIFICATE = 11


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
def _put_number(text: np.ndarray, to: int, number: int) -> int:
    """Four hexadecimal digits and a comma."""
    for digit in range(4):
        text[to + digit] = _HEX[number >> 12 - 4 * digit & 15]
    text[to + 4] = _COMMA
    return to + 5


@checked_step
def _put_offered(text: np.ndarray, to: int, number: int) -> int:
    """GREASE (RFC 8701) means nothing and is left out."""
    if number & 0x0F0F == 0x0A0A and number >> 8 == number & 0xFF:
        return to
    return _put_number(text, to, number)


@checked_step
def _put_numbers(text: np.ndarray, to: int, pairs: np.ndarray) -> int:
    """A list, and the space that ends it."""
    for at in range(0, len(pairs) - 1, 2):
        to = _put_offered(text, to, _two(pairs, at))
    text[to] = _SPACE
    return to + 1


@checked_step
def _extension(hello: np.ndarray, at: int, wanted: int) -> slice:
    """Where the body of the first extension of this type from `at` on lies."""
    while at + 4 <= len(hello):
        end = at + 4 + _two(hello, at + 2)
        if _two(hello, at) == wanted:
            return slice(at + 4, end)
        at = end
    return slice(at, at)


@checked_step
def _put_hello(text: np.ndarray, to: int, hello: np.ndarray) -> tuple[bool, int]:
    """The server's name, and the offer for `ja4`. It must be whole as far as the name."""
    size = 4 + _two(hello, as_int(2))
    hello = hello[:size]
    ciphers_at = 39 + (_two(hello, as_int(37)) & 0xFF)  # past version, random bytes and session id
    ciphers_to = ciphers_at + 2 + _two(hello, ciphers_at)
    first = ciphers_to + 1 + (_two(hello, ciphers_to) >> 8)  # past the compression methods
    at = first = first + (2 if first < size else 0)  # past the length of the extensions
    while at + 4 <= len(hello):
        at += 4 + _two(hello, at + 2)
    names = hello[_extension(hello, first, _SERVER_NAME)]
    name_to = 5 + _two(names, as_int(3))
    readable = name_to <= len(names) if len(names) else at == size
    to = _put_field(text, to, names[5:name_to])
    if not at == size == len(hello):  # half an offer would give a false fingerprint
        hello = hello[:0]

    versions = hello[_extension(hello, first, _VERSIONS)]
    to = _put_numbers(text, to, versions[1:] if len(versions) > 2 else hello[4:6])
    to = _put_numbers(text, to, hello[ciphers_at + 2 : ciphers_to])
    at = first
    while at + 4 <= len(hello):
        to, at = _put_offered(text, to, _two(hello, at)), at + 4 + _two(hello, at + 2)
    to = _put_numbers(text, to, hello[:0])
    protocols = hello[_extension(hello, first, _PROTOCOLS)]
    if len(protocols) > 3 and 0 < protocols[2] < len(protocols) - 2:
        to = _put_number(text, to, as_int(protocols[3]) << 8 | protocols[2 + protocols[2]])
    to = _put_numbers(text, to, hello[:0])
    return readable, _put_numbers(text, to, hello[_extension(hello, first, _ALGORITHMS)][2:])


@checked_step
def _read_server_hello(flight: np.ndarray, found: Record) -> None:
    size = 4 + _two(flight, as_int(2))
    hello = flight[:size]
    # Past the version, random bytes, session id, cipher, compression and the extensions' length.
    chosen = hello[_extension(hello, 44 + (_two(hello, as_int(37)) & 0xFF), _VERSIONS)]
    # TLS 1.3 poses as 1.2 outside of that extension, which may lie in what was not captured.
    known = len(hello) == size or _two(hello, as_int(4)) != 0x0303
    found.version = _two(chosen if len(chosen) or not known else hello[4:], as_int(0))
    if size < len(flight) and flight[size] == _CERTIFICATE:
        found.chain_from, found.chain_to = 5 + size + 4, 5 + len(flight)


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
def _put_headers(
    text: np.ndarray, to: int, head: np.ndarray, words: np.ndarray, spans: np.ndarray
) -> int:
    """A field for each of these names, with the value of its first header."""
    start = as_int(0)
    while start < len(head):
        end = _find(head, start, _NEWLINE)
        if end == len(head):
            break
        for place in range(len(words)):
            if head[start] | 32 == _WORDS[words[place]] and not spans[place, 0]:
                value_at = _after(head, start, words[place])
                spans[place, 0], spans[place, 1] = value_at, end if value_at else 0
        start = end + 1
    for place in range(len(words)):
        first, after = _trimmed(head, as_int(spans[place, 0]), as_int(spans[place, 1]))
        to = _put_field(text, to, head[first:after])
    return to


@checked_step
def _put_request(text: np.ndarray, to: int, head: np.ndarray, found: Record) -> int:
    """A line whose end was not captured is left out, as half a name would mislead."""
    start = as_int(0)
    end, space = _find(head, start, _NEWLINE), _find(head, start, _SPACE)
    version_at = _trimmed(head, start, end)[1] - _VERSION_BYTES
    readable = end < len(head) and space < version_at and _after(head, version_at, _VERSION) > 0
    to = _put_field(text, to, head[start : space if readable else start])
    first, after = _trimmed(head, space, version_at)
    to = _put_field(text, to, head[first : after if after > first else first])
    found.readable = readable
    return _put_headers(text, to, head, _REQUEST_HEADERS, found.spans)


@checked_loop
def read_web(bodies: np.ndarray, messages: np.ndarray, found: np.ndarray, text: np.ndarray) -> int:
    """Write a line of fields for each MESSAGE but a server's hello, and note what was FOUND."""
    to = as_int(0)
    for index in range(len(messages)):
        message = messages[index]
        body = bodies[message.start : message.start + message.length]
        if message.kind == HELLO:
            hello = body[5 : _without_record_headers(body)]
            found[index].readable, to = _put_hello(text, to, hello)
        elif message.kind == SERVER_HELLO:
            _read_server_hello(body[5 : _without_record_headers(body)], found[index])
            continue
        elif message.kind == REQUEST:
            to = _put_request(text, to, body, found[index])
        else:
            to = _put_field(text, to, body[9:12])  # the status
            to = _put_headers(text, to, body, _RESPONSE_HEADERS, found[index].spans)
        text[to - 1] = _NEWLINE
    return to
