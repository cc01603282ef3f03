"""The TSK+ estimators beside their peers, all with their defaults.

python -m benchmarks.tsk [traffic] [general]

traffic: `TSKClassifier` beside a tree with as many leaves as it has rules, on public tables. Each
figure is the mean over five random samples of 4,000 training rows and 10,000 others, or the rest.
It fails if the rules are over 2 points behind the tree, or have over four conditions on average.
A rule without conditions gives the tree a leaf, but does not lower that average.

general: both estimators on tables that come with scikit-learn. Each figure is the mean over three
random splits, with 60% of the rows for training.
"""

import sys

import numpy as np
import polars as pl
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import recall_score
from sklearn.model_selection import ShuffleSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

import flowmoth
from benchmarks.harness import public_data
from flowmoth import TSKClassifier, TSKRegressor

SAMPLES, TRAINING_ROWS, TEST_ROWS = 5, 4000, 10_000
MOST_POINTS_BEHIND, MOST_CONDITIONS = 2.0, 4.0
# A file, and its features if not all. The classes are the file's most detailed labels.
TRAFFIC = {
    "UNSW-NB15": (
        "unsw-nb15/UNSW_NB15_testing-set.csv.xz",
        ["sbytes", "sttl", "smean", "ct_srv_dst", "dbytes"],
    ),
    "NSL-KDD": ("nsl-kdd/KDDTrain+_20Percent.txt.xz", None),
    "CIC-IDS2017": ("cic-ids/cicids2017_ml_sample_10class.csv.xz", None),
    "NF-UNSW": ("netflow/NF-UNSW-NB15-v2_sample.parquet", None),
}
REGRESSION = {
    "Diabetes": datasets.load_diabetes(return_X_y=True),
    "Friedman 1, noise 1": datasets.make_friedman1(500, noise=1, random_state=1),
    "Friedman 2, noise 125": datasets.make_friedman2(500, noise=125, random_state=1),
    "Friedman 3, noise 0.1": datasets.make_friedman3(500, noise=0.1, random_state=1),
}
CLASSIFICATION = {
    "Iris": datasets.load_iris(return_X_y=True),
    "Wine": datasets.load_wine(return_X_y=True),
    "Breast cancer": datasets.load_breast_cancer(return_X_y=True),
    "Two moons, noise 0.35": datasets.make_moons(500, noise=0.35, random_state=7),
}


def beside_a_tree(features: pl.DataFrame, labels: np.ndarray, seed: int) -> list[float]:
    """Rules, conditions a rule, then accuracy and mean recall of the rules, a tree and a forest."""
    drawn = np.random.default_rng(seed).permutation(len(labels))[: TRAINING_ROWS + TEST_ROWS]
    train, test = np.split(drawn, [TRAINING_ROWS])
    ours = TSKClassifier(random_state=seed).fit(features[train], labels[train])
    rules = ours.rule_base_.rules
    answers = [ours.predict(features[test])]
    numbers = features.to_dummies(pl.selectors.string()).to_numpy().clip(-1e30, 1e30)
    for peer in DecisionTreeClassifier(max_leaf_nodes=len(rules)), RandomForestClassifier():
        peer.set_params(random_state=seed).fit(numbers[train], labels[train])
        answers.append(peer.predict(numbers[test]))
    truth, present = labels[test], np.unique(labels[test])
    return [
        len(rules),
        np.mean([len(rule.conditions) for rule in rules if rule.conditions]),
        *(100 * np.mean(said == truth) for said in answers),
        *(100 * recall_score(truth, said, labels=present, average="macro") for said in answers),
    ]


def traffic() -> bool:
    print("| Table | Features | Rules | Conditions | TSK+ | Tree | Random forest |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    passed = True
    for name, (file, columns) in TRAFFIC.items():
        batch = flowmoth.read(public_data() / file)
        features, labels = batch.features[columns or batch.spec.names], batch.labels.to_numpy()
        runs = [beside_a_tree(features, labels.astype(str), seed) for seed in range(SAMPLES)]
        rules, conditions, *scores = np.mean(runs, axis=0)
        cells = " | ".join(f"{scores[at]:.1f} ({scores[at + 3]:.0f})" for at in range(3))
        print(f"| {name} | {features.width} | {rules:.0f} | {conditions:.1f} | {cells} |")
        passed &= scores[1] - scores[0] <= MOST_POINTS_BEHIND and conditions <= MOST_CONDITIONS
    return passed


def general() -> None:
    splits = ShuffleSplit(3, train_size=0.6, random_state=1)
    print("| Table | Score | Short rules | Clusters | Random forest | Linear |")
    print("|---|---|--:|--:|--:|--:|")
    classifiers = [TSKClassifier(generation=way, random_state=0) for way in ("grow", "cluster")]
    regressors = [None, TSKRegressor(random_state=0)]
    for tables, score, ours, forest, linear in (
        (REGRESSION, "R²", regressors, RandomForestRegressor, RidgeCV),
        (CLASSIFICATION, "accuracy", classifiers, RandomForestClassifier, LogisticRegression),
    ):
        models = *ours, forest(random_state=0), make_pipeline(StandardScaler(), linear())
        for name, table in tables.items():
            means = (
                "-" if model is None else f"{cross_val_score(model, *table, cv=splits).mean():.3f}"
                for model in models
            )
            print(f"| {name} | {score} | {' | '.join(means)} |")


def main(parts: list[str]) -> None:
    if "general" in parts:
        general()
    if "traffic" in parts and not traffic():
        sys.exit("The rules are too far behind the tree, or too long.")


if __name__ == "__main__":
    main(sys.argv[1:] or ["general", "traffic"])
