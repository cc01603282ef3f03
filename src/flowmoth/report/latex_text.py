"""Any text as LaTeX that needs no package, and how wide it is once set."""

import re
import unicodedata

from flowmoth.report.wording import printable

FALLBACK = r"\flowmothchar"
"""Stands for a character that LaTeX's default fonts lack, and takes its code point and itself."""
FALLBACK_DEFINITION = rf"\providecommand{{{FALLBACK}}}[2]{{[U+#1]}}"

_SIGNS = {
    "±": "pm", "\u00d7": "times", "÷": "div", "\u2212": "mathord-", "·": "cdot", "≤": "leq",
    "≥": "geq", "≠": "neq", "≈": "approx", "≡": "equiv", "∞": "infty", "√": "surd", "∑": "Sigma",
    "∆": "Delta", "∂": "partial", "∈": "in", "→": "rightarrow", "←": "leftarrow",
    "↔": "leftrightarrow", "↑": "uparrow", "↓": "downarrow", "µ": "mu",
}  # fmt: skip
# The other Greek letters look like Latin ones, so LaTeX has no names for them.
_GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
_GREEK |= {letter.upper(): _GREEK[letter].title() for letter in "γδθλξπσυφψω"}
_ESCAPES = (
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    # After a line break, a bracket or star would be read as its argument.
    | {mark: f"{{{mark}}}" for mark in "[]*"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': "{''}"}
    | {"`": r"\textasciigrave{}", "\u00a0": "~", "¹": "$^1$", "²": "$^2$", "³": "$^3$"}
    | {mark: f"$\\{command}$" for mark, command in (_SIGNS | _GREEK).items()}
    | {mark: mark for mark in "ßæÆœŒøØłŁ\u0131°§€£\u2013\u2014\u2018\u2019“”…"}
)
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
# In ems of Computer Modern, rounded up. Times is narrower.
_WIDTHS = {
    **dict.fromkeys(" .,:;!'|ijlf[]", 0.34),
    **dict.fromkeys("()-rst", 0.4),
    **dict.fromkeys("0123456789acegoz/*", 0.5),
    **dict.fromkeys("bdhknpquvxy", 0.56),
    **dict.fromkeys("MWÆŒ∞→←↔\u2014…", 1.1),
}
_OTHER_WIDTH = 0.84


def escaped(text: str) -> str:
    # Two hyphens would be set as a dash.
    return re.sub("-(?=-)", "-{}", "".join(map(_escaped, characters(text))))


def width_of(text: str) -> float:
    shown = (f"[U+{ord(c):04X}]" if FALLBACK in _escaped(c) else c for c in characters(text))
    return sum(_WIDTHS.get(character, _OTHER_WIDTH) for character in "".join(shown))


def characters(text: str) -> str:
    return unicodedata.normalize("NFC", printable(text))


def _escaped(character: str) -> str:
    if character.isascii() or character in _ESCAPES:
        return _ESCAPES.get(character, character)
    letter, *accents = list(unicodedata.normalize("NFD", character))
    if letter.isascii() and letter.isalpha() and len(accents) == 1 and accents[0] in _ACCENTS:
        dotless = "\\" * (letter in "ij") + letter
        return rf"\{_ACCENTS[accents[0]]}{{{dotless}}}"
    return rf"{FALLBACK}{{{ord(character):04X}}}{{{character}}}"
