"""The result of `select` as one CSV table, whose `kind` column says what each row is."""

from typing import Any

from flowmoth.report.tabular import csv_table

_COLUMNS = (
    *("kind", "name", "selected", "frequency", "weight", "mutual_information", "size"),
    *("accuracy", "accuracy_sd", "balanced_accuracy", "balanced_accuracy_sd", "evaluations"),
    *("difference", "margin", "p_value", "p_adjusted", "value"),
)
_FACTS = ("runs", "folds", "complete", "seed", "rows_read", "rows", "data_sha256")


def selection_csv(result: dict[str, Any]) -> bytes:
    named = {
        "study": {name: result[name] for name in (*_FACTS, "stability", "overlap")},
        "parameter": result["parameters"],
        "setting": result["settings"] | {"optimizers": " ".join(result["settings"]["optimizers"])},
        "version": result["versions"],
    }
    rows = [
        *({"kind": "feature", **feature} for feature in result["features"]),
        *({"kind": "method", "name": method["method"], **method} for method in result["methods"]),
        *({"kind": "size", "name": point["method"], **point} for point in result["sizes"]),
        *(
            {"kind": kind, "name": name, "value": value}
            for kind, values in named.items()
            for name, value in values.items()
        ),
    ]
    return csv_table(_COLUMNS, (map(row.get, _COLUMNS) for row in rows)).encode()
