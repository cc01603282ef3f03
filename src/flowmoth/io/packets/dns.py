"""Reading DNS messages (RFC 1035), with names and answers spelled as in Zeek's dns.log.

Each step writes at a position of `text` and returns the next one. Writing past the end is left
out, not refused, so the caller sees from the position that there was no room.
"""

import numpy as np

from flowmoth.io.packets.compiling import Record, as_int, checked_loop, checked_step

HEADER = np.dtype(
    [
        ("id", "i4"),
        ("qtype", "i4"),  # -1 without a question
        ("rcode", "u1"),
        ("response", "?"),
        ("readable", "?"),  # as far as the end of the question
        ("sound", "?"),  # as far as the last answer
    ],
    align=True,
)
TEXT_A_BYTE, TEXT_A_MESSAGE = 8, 64
"""Room for a message's text. Compressed names could otherwise grow a hundredfold."""

_A, _NS, _CNAME, _SOA, _PTR, _MX, _TXT, _AAAA, _SRV = 1, 2, 5, 6, 12, 15, 16, 28, 33
_RRSIG, _SPF = 46, 99
_HEADER_BYTES, _LONGEST_NAME, _MOST_JUMPS = 12, 255, 32
_MOST_QUESTIONS = 255
_BAD = -1
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8).copy()
_WORDS = np.frombuffer(b"TXT \0SPF \0RRSIG \0<unknown type=\0", np.uint8).copy()
_TXT_WORD, _SPF_WORD, _RRSIG_WORD, _UNKNOWN_WORD = as_int([0, 5, 10, 17])
_TAB, _NEWLINE, _SPACE, _COMMA, _DOT, _COLON, _CLOSE, _BACKSLASH, _X = as_int([*b"\t\n ,.:>\\x"])
_TEN, _SIXTEEN = as_int([10, 16])


@checked_step
def _two(message: np.ndarray, at: int) -> int:
    return as_int(message[at]) << 8 | message[at + 1]


@checked_step
def _put(text: np.ndarray, to: int, byte: int) -> int:
    if to < len(text):
        text[np.uint64(to)] = byte
    return to + 1


@checked_step
def _put_escaped(text: np.ndarray, to: int, byte: int) -> int:
    if 32 <= byte < 127 and byte != _COMMA:
        return _put(text, to, byte)
    to = _put(text, _put(text, to, _BACKSLASH), _X)
    return _put(text, _put(text, to, as_int(_HEX[byte >> 4])), as_int(_HEX[byte & 15]))


@checked_step
def _put_word(text: np.ndarray, to: int, word: int) -> int:
    while _WORDS[word]:
        to, word = _put(text, to, as_int(_WORDS[word])), word + 1
    return to


@checked_step
def _put_number(text: np.ndarray, to: int, number: int, base: int) -> int:
    unit = as_int(1)
    while unit * base <= number:
        unit *= base
    while unit:
        to, unit = _put(text, to, as_int(_HEX[number // unit % base])), unit // base
    return to


@checked_step
def _put_name(text: np.ndarray, to: int, message: np.ndarray, at: int) -> tuple[int, int]:
    """In lower case. Also returns the position after the name, which is _BAD if it is unsound."""
    after, length, jumps = as_int(_BAD), as_int(0), as_int(0)
    while at < len(message) and length < _LONGEST_NAME and jumps < _MOST_JUMPS:
        size = as_int(message[at])
        if size == 0:
            return to, (after if jumps else at + 1)
        if size >= 0xC0 and at + 1 < len(message):
            after = after if jumps else at + 2
            at, jumps = _two(message, at) & 0x3FFF, jumps + 1
            continue
        if size > 63 or at + size >= len(message):
            break
        if length:
            to = _put(text, to, _DOT)
        if to < len(text):
            for place in range(at + 1, at + size + 1):
                byte = as_int(message[np.uint64(place)])
                to = _put_escaped(text, to, byte + 32 if 65 <= byte <= 90 else byte)
        at, length = at + size + 1, length + size + 1
    return to, as_int(_BAD)


@checked_step
def _put_ipv6(text: np.ndarray, to: int, message: np.ndarray, at: int) -> int:
    """RFC 5952: the first of the longest runs of two or more zeros is left out."""
    longest, run, run_end = as_int(1), as_int(0), as_int(-9)
    for group in range(8):
        run = 0 if _two(message, at + 2 * group) else run + 1
        if run > longest:
            longest, run_end = run, group
    for group in range(8):
        if not run_end - longest < group <= run_end:
            to = _put(text, to, _COLON) if group else to
            to = _put_number(text, to, _two(message, at + 2 * group), _SIXTEEN)
        elif group == run_end:
            to = _put(text, to, _COLON)
    return _put(text, to, _COLON) if run_end == 7 else to


@checked_step
def _put_answer(text: np.ndarray, to: int, message: np.ndarray, at: int, kind: int) -> int:
    """The data of a record, which begins at `at` and ends with `message`."""
    size = len(message) - at
    if kind == _A and size == 4:
        for place in range(at, at + 4):
            to = _put(text, to, _DOT) if place > at else to
            to = _put_number(text, to, as_int(message[place]), _TEN)
        return to
    if kind == _AAAA and size == 16:
        return _put_ipv6(text, to, message, at)
    if kind == _TXT or kind == _SPF:
        while at < len(message):
            end = at + 1 + message[at]
            to = _put_word(text, to, _TXT_WORD if kind == _TXT else _SPF_WORD)
            to = _put(text, _put_number(text, to, end - at - 1, _TEN), _SPACE)
            for place in range(at + 1, end if end < len(message) else len(message)):
                to = _put_escaped(text, to, as_int(message[place]))
            to, at = (_put(text, to, _SPACE) if end < len(message) else to), end
        return to
    if kind == _RRSIG and size > 18:
        to = _put_number(text, _put_word(text, to, _RRSIG_WORD), _two(message, at), _TEN)
        to, at = _put(text, to, _SPACE), at + 18
    elif kind == _MX or kind == _SRV:
        at += 2 if kind == _MX else 6
    elif kind != _CNAME and kind != _PTR and kind != _NS and kind != _SOA:
        to = _put_number(text, _put_word(text, to, _UNKNOWN_WORD), kind, _TEN)
        return _put(text, to, _CLOSE)
    return _put_name(text, to, message, at)[0]


@checked_step
def _read(message: np.ndarray, header: Record, text: np.ndarray) -> tuple[int, int]:
    """Write the name and then the answers. Returns where each ends; a byte lies between them."""
    none = as_int(0)
    if len(message) < _HEADER_BYTES:
        return none, none + 1
    flags, questions = _two(message, none + 2), _two(message, none + 4)
    header.id, header.response, header.rcode = _two(message, none), flags >> 15, flags & 15
    answers = _two(message, none + 6) if header.response else none
    if questions > _MOST_QUESTIONS or flags >> 11 & 15 > 6 or not (questions or header.response):
        return none, none + 1
    # Without a question, as in mDNS, the first answer gives the name.
    name_end, at, header.qtype = none, none + _HEADER_BYTES, -1
    if questions or answers:
        name_end, after = _put_name(text, none, message, at)
        if after == _BAD or after + 4 > len(message) or name_end >= len(text):
            return none, none + 1
        header.qtype = _two(message, after) if questions else -1
    header.readable, to = True, name_end + 1
    for record in range(questions + answers if answers else 0):
        at = _put_name(text, len(text), message, at)[1]
        if at == _BAD or at + (4 if record < questions else 10) > len(message):
            return name_end, to
        if record < questions:
            at += 4
            continue
        end = at + 10 + _two(message, at + 8)
        if end > len(message):
            return name_end, to
        after = _put(text, to, _COMMA) if to > name_end + 1 else to
        after = _put_answer(text, after, message[:end], at + 10, _two(message, at))
        if after > len(text):
            break
        to, at = after, end
    header.sound = True
    return name_end, to


@checked_loop
def read_dns(
    bodies: np.ndarray, messages: np.ndarray, headers: np.ndarray, text: np.ndarray
) -> int:
    """Fill a zeroed HEADER and write a line, the name and the answers, for each MESSAGE."""
    to = as_int(0)
    for index in range(len(messages)):
        start, size = messages[index].start, messages[index].length
        room = text[to : to + TEXT_A_BYTE * size + TEXT_A_MESSAGE - 1]
        name_end, end = _read(bodies[start : start + size], headers[index], room)
        text[to + name_end], text[to + end] = _TAB, _NEWLINE
        to += end + 1
    return to
