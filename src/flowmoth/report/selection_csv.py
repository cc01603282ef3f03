"""The result of `select` as one CSV table, whose `kind` column says what each row is."""

import json
from typing import Any

from flowmoth.report.tabular import csv_table

_SCORES = ("accuracy", "balanced_accuracy", "macro_f1", "mcc")
_COLUMNS = (
    *("kind", "name", "selected", "frequency", "weight", "mutual_information", "size"),
    *("accuracy", "accuracy_sd", "balanced_accuracy", "balanced_accuracy_sd", "evaluations"),
    *("difference", "margin", "p_value", "p_adjusted", "value"),
    *("macro_f1", "macro_f1_sd", "mcc", "mcc_sd"),
    *(f"{score}_{end}" for score in _SCORES for end in ("low", "high")),
)
_FACTS = ("runs", "folds", "complete", "seed", "rows_read", "rows", "data_sha256", "split")


def selection_csv(result: dict[str, Any]) -> str:
    settings = result["settings"] | {"optimizers": " ".join(result["settings"]["optimizers"])}
    named = {
        "study": {name: result[name] for name in (*_FACTS, "stability", "overlap")},
        "parameter": result["parameters"],
        "setting": {name: _cell(value) for name, value in settings.items()},
        "version": result["versions"],
    }
    rows = [
        *({"kind": "feature", **feature} for feature in result["features"]),
        *(_scored("method", method) for method in result["methods"]),
        *(_scored("size", point) for point in result["sizes"]),
        *({"kind": "front", "name": ", ".join(p["features"]), **p} for p in result["front"]),
        *(
            {"kind": kind, "name": name, "value": value}
            for kind, values in named.items()
            for name, value in values.items()
        ),
    ]
    return csv_table(_COLUMNS, (map(row.get, _COLUMNS) for row in rows))


def _cell(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def _scored(kind: str, record: dict[str, Any]) -> dict[str, Any]:
    row = {"kind": kind, "name": record["method"], **record}
    for score in _SCORES:
        row[f"{score}_low"], row[f"{score}_high"] = record[f"{score}_ci"] or (None, None)
    return row
