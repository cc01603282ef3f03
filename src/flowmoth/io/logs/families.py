"""The labels of published traffic, and the family that each belongs to."""

import re
from collections.abc import Collection

import polars as pl

from flowmoth.core.schema import NORMAL
from flowmoth.io.labels import clean_label, family_of, is_normal, is_unlabelled
from flowmoth.io.logs.cells import Cells

LABEL_FIELDS = ("label", "detailed_label", "detailedlabel", "family")

# The first match counts. Where a detection names the behaviour, the family has its name.
_FAMILIES = {
    family: re.compile(pattern, re.IGNORECASE)
    for family, pattern in {
        "host sweep": r"horizontal|sweep",
        "port scan": r"port.?scan|vertical",
        "flood": r"(?<![a-z])d?dos(?![a-z])|flood",
        "password guessing": r"brute.?force|password.?guess",
        "command and control": r"c&c|command.and.control|(?<![a-z\d])(cc\d*|c2)(?![a-z\d])",
        "exfiltration": r"exfiltration",
        "download": r"download",
        "spam": r"spam",
        "botnet": r"botnet",
        "malware": r"malware",
    }.items()
}
_ARGUS_PREFIX = "flow="
_ARGUS_NORMAL = re.compile(r"(?i)(from-)?(normal|legitimate)\b")
# CTU-13 vouches only for what its known hosts sent, not for what was sent to them.
_ARGUS_UNLABELLED = re.compile(r"(?i)to-|(from-)?background|(tcp|udp)-(established|attempt)")
_ENDS = re.compile(r"^From_[a-z]+-To_[a-z]+-")


def read_labels(cells: Cells, normal_labels: Collection[str]) -> dict[str, pl.Series]:
    """The `label` and `family` of each record, if the log has labels."""
    if cells.raw("label").null_count() == len(cells):
        return {}
    given = pl.DataFrame(
        {
            "verdict": cells.raw("label"),
            "detail": cells.raw("detailed_label", "detailedlabel"),
            "stated": cells.raw("family"),
        }
    )
    schema = {"label": pl.String, "family": pl.String}
    distinct = given.unique()
    meanings = [
        _meaning(verdict, detail, stated, normal_labels)
        for verdict, detail, stated in distinct.fill_null("").rows()
    ]
    known = distinct.hstack(pl.DataFrame(meanings, schema, orient="row"))
    joined = given.join(known, given.columns, how="left", nulls_equal=True, maintain_order="left")
    return {name: joined[name] for name in schema}


def _meaning(
    verdict: str, detail: str, stated: str, normal_labels: Collection[str]
) -> tuple[str | None, str | None]:
    # Some conversions of IoT-23 leave the start of the detailed label in the verdict's column.
    verdict, *spilled = re.split(r"\s{3}", verdict.strip())
    details = [clean_label(part) for part in (*spilled, detail) if not is_unlabelled(part)]
    from_argus = verdict.startswith(_ARGUS_PREFIX)
    spellings = [verdict, verdict.removeprefix(_ARGUS_PREFIX)]
    verdict = clean_label(spellings[1])
    label = _ENDS.sub("", "-".join(details)) or verdict

    if any(is_normal(text, normal_labels) for text in spellings):
        return verdict, NORMAL
    if normal_labels:
        if is_normal(label, normal_labels):
            return label, NORMAL
    elif not is_unlabelled(stated):
        return label, family_of(stated)
    elif from_argus and _ARGUS_NORMAL.match(verdict):
        return label, NORMAL
    if is_unlabelled(verdict) or (from_argus and _ARGUS_UNLABELLED.match(verdict)):
        return None, None
    named = (family for family, pattern in _FAMILIES.items() if pattern.search(label))
    return label, next(named, label.lower() if label.lower() != NORMAL else "labelled normal")
