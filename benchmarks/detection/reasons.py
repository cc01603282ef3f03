"""Whether an alert's reasons hold: checked on the rows themselves, through `Detector.scores`."""

import polars as pl

from flowmoth.models.detector import Detector

_MOST_ROWS = 5000


def check_reasons(detector: Detector, features: pl.DataFrame) -> dict[str, float]:
    rows = features.gather_every(features.height // _MOST_ROWS + 1)
    alerts = rows.filter(detector.verdicts(rows, 1)["alert"])
    cited = detector.explain(alerts, 1).drop_nulls("feature")
    changed = alerts.clone()
    for (name,), own in cited.group_by("feature"):
        values = own["normal"]
        if name in detector.encoder.categories:
            values = own["normal_category"].replace("empty", None)
        changed = changed.with_columns(changed[name].clone().scatter(own["index"], values))
    leading = cited.unique("index", keep="first")
    inside = leading.select(pl.col("observed").is_between("normal_low", "normal_high")).to_series()
    return {
        "cleared": float((detector.scores(changed, 1) <= detector.calibration.threshold).mean()),
        "lead_inside": inside.sum() / alerts.height,
        "features_cited": cited.height / alerts.height,
    }
