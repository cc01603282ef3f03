"""How detection varies between seeds when the threshold rests on few normal rows."""

from dataclasses import replace

import numpy as np

import flowmoth
from benchmarks.detection.datasets import load
from flowmoth.core.schema import NORMAL

NORMAL_ROWS, ATTACK_ROWS, MISLABELLED_ROWS, SEEDS = 1300, 10_000, 12, 5


def main() -> None:
    training, test = load("UNSW-NB15")
    rng, is_normal = np.random.default_rng(1), (training.families == NORMAL).to_numpy()
    normal = rng.choice(np.flatnonzero(is_normal), NORMAL_ROWS, replace=False)
    attacks = rng.choice(np.flatnonzero(~is_normal), ATTACK_ROWS, replace=False)
    rows = training.take(np.append(normal, attacks))
    wrong = np.arange(MISLABELLED_ROWS) + NORMAL_ROWS
    mislabelled = replace(
        rows,
        labels=rows.labels.clone().scatter(wrong, rows.labels[0]),
        families=rows.families.clone().scatter(wrong, NORMAL),
    )
    cases = [(f"seed {seed}", rows, seed) for seed in range(SEEDS)]
    for name, given, seed in [*cases, (f"{MISLABELLED_ROWS} mislabelled", mislabelled, 0)]:
        found = flowmoth.evaluate(test, flowmoth.train(given, seed=seed, n_jobs=1), n_jobs=1)
        print(f"{name}: {found.detection_rate:.1%} at {found.false_alarm_rate:.2%} false alarms")


if __name__ == "__main__":
    main()
