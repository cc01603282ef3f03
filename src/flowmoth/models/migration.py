"""Migration: the contents of an older model file, brought to today's format in place."""

from typing import Any

import numpy as np


def upgrade(version: int, document: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    for step in _STEPS[version - 1 :]:
        step(document, arrays)


def _from_format_1(document: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    document |= {"unfamiliar_share": 0.0, "optional": []}
    arrays.pop("trees/profile", None)
    for entry in document["scorers"]:
        entry["votes"] = 2.0 if entry["name"] == "trees" else 1.0
        if entry["name"] == "rules":
            entry["settings"]["learned"] = True
            # The chance that a new row lies outside the training range of some feature.
            rows = len(arrays["fingerprints"]) + 1
            document["unfamiliar_share"] = min(2 * len(document["features"]) / rows, 1.0)


_STEPS = (_from_format_1,)
