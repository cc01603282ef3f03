"""Moving the weights of the signs towards a site's own labelled peers."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from flowmoth.core.atomic import atomic_write, check_output
from flowmoth.core.schema import NORMAL, Batch, Feature, FeatureSpec, ReadOptions
from flowmoth.core.site_options import FilePath
from flowmoth.core.tally import Tally
from flowmoth.detections.learned_file import detection_text, planes_of
from flowmoth.detections.library import SUSPECT_PEER, load_detections, sign_weights
from flowmoth.detections.weighing import Peers, adapted_planes, sums_of
from flowmoth.errors import InputError
from flowmoth.features.subjects.pairs import KINDS_OF_PEER
from flowmoth.features.subjects.signs import SIGNS
from flowmoth.pipeline.inputs import Data, input_paths, open_inputs

_COLUMNS = (Feature("host", "category"), Feature("kind", "category"), *map(Feature, SIGNS))
_IS_MALICIOUS = {NORMAL: False, "benign": False, "malicious": True, "attack": True}
_HOW = "write them with `flowmoth extract --log peers`, and add a column `label`"


@dataclass(frozen=True)
class Refitted:
    """The counts are of the rows that were fitted to, so they flatter the new weights."""

    path: Path
    malicious: int
    normal: int
    found: tuple[int, int]
    """The malicious peers that reach an incident, before and after."""
    false: tuple[int, int]
    """The normal peers that do."""


def refit(peers: Data, output: FilePath, *, tally: Tally | None = None) -> Refitted:
    """Write the learned detection into the folder `output`, for `detect --detections`.

    `peers` is a table from `extract --log peers` with a column `label`, which is `normal`,
    `malicious` or empty. The weights start from the built-in ones, and move only as far as these
    rows require.
    """
    path = Path(output, f"{SUSPECT_PEER}.toml")
    rows = _labelled(peers, Tally() if tally is None else tally)
    built_in = planes_of(sign_weights(load_detections()))
    planes = adapted_planes(Peers.of(rows), built_in)
    path.parent.mkdir(parents=True, exist_ok=True)
    check_output(path, input_paths(peers))
    with atomic_write(path) as file:
        file.write(detection_text(planes).encode())
    each = Peers.of(rows, repeats=True)
    before, after = (sums_of(one, each) >= 0 for one in (built_in, planes))
    counts = [
        (int(before[own].sum()), int(after[own].sum())) for own in (each.malicious, ~each.malicious)
    ]
    return Refitted(path, int(each.malicious.sum()), int((~each.malicious).sum()), *counts)


def _labelled(peers: Data, tally: Tally) -> pl.DataFrame:
    options = ReadOptions("label", spec=FeatureSpec(_COLUMNS))
    try:
        table = Batch.concat(list(open_inputs(peers, options, tally).batches()))
    except InputError as error:
        raise InputError(f"{error}. For labelled peers, {_HOW}") from error
    if table.labels is None or not table.labels.count():
        raise InputError(f"no peer has a label: {_HOW}")
    labels = table.labels.str.to_lowercase()
    if unclear := set(labels.drop_nulls()) - set(_IS_MALICIOUS):
        raise InputError(f"the label {min(unclear)!r} is unclear: write normal or malicious")
    malicious = labels.replace_strict(_IS_MALICIOUS, default=None)
    rows = table.features.with_columns(malicious=malicious, case="host", group="host")
    tally.add("skipped", "peers without a label", table.labels.null_count())
    rows = rows.drop_nulls("malicious").with_columns(pl.col(*SIGNS).fill_null(0).clip(0, 1))
    if wrong := set(rows["kind"]) - set(KINDS_OF_PEER):
        raise InputError(f"{wrong.pop()!r} is no kind of peer; the kinds are {KINDS_OF_PEER}")
    return rows
