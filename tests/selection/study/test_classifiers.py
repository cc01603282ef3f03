"""Each classifier against scikit-learn's own."""

import numpy as np
import pytest
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.svm import SVC

from flowmoth.core.splits import Ties
from flowmoth.selection.study import classifiers
from flowmoth.selection.study.classifiers import Choice, NaiveBayes, SupportVectors
from flowmoth.selection.study.rows import Rows
from flowmoth.selection.study.settings import Settings
from flowmoth.selection.study.validation import Validation

RNG = np.random.default_rng(0)
CLASSES = RNG.choice([0, 2, 5], 300, p=[0.6, 0.3, 0.1])
NUMBERS = RNG.normal(CLASSES[:, None] * [0.1, 0.2, 0], [0.4, 0.3, 0.2]).astype(np.float32)
CODES = (CLASSES + RNG.integers(3, size=300)) % 4
VALUES = np.column_stack([NUMBERS, CODES]).astype(np.float32)
REFERENCE = Rows(VALUES[:200], np.arange(4) == 3, CLASSES[:200], Ties())
CHOICE = Choice(np.array([1.0, 1, 0, 1]), (4, 3))


def test_naive_bayes_is_the_product_of_a_gaussian_and_a_categorical_one():
    chosen, classes = NaiveBayes.parameters(CHOICE), CLASSES[:200]
    numbers, codes = NUMBERS[:, :2].astype(float), CODES[:, None]
    gaussian = GaussianNB(var_smoothing=chosen["var_smoothing"]).fit(numbers[:200], classes)
    categorical = CategoricalNB(alpha=chosen["alpha"], fit_prior=False).fit(codes[:200], classes)
    joint = gaussian.predict_joint_log_proba(numbers[200:])
    joint += categorical.predict_joint_log_proba(codes[200:])
    predicted = NaiveBayes(REFERENCE, Settings.of("bayes")).predict(VALUES[200:], CHOICE)
    assert predicted.tolist() == gaussian.classes_[joint.argmax(axis=1)].tolist()


@pytest.mark.parametrize("cells", [0, 10**6], ids=["libsvm's kernel", "one matrix"])
def test_the_svm_equals_one_on_one_hot_columns(monkeypatch, cells):
    monkeypatch.setattr(classifiers, "_MOST_KERNEL_CELLS", cells)
    columns = np.column_stack([NUMBERS[:, :2], np.eye(4)[CODES] / np.sqrt(2)])
    plain = SVC(**SupportVectors.parameters(CHOICE)).fit(columns[:200], CLASSES[:200])
    predicted = SupportVectors(REFERENCE, Settings.of("svm")).predict(VALUES[200:], CHOICE)
    assert predicted.tolist() == plain.predict(columns[200:]).tolist()


@pytest.mark.parametrize("name", classifiers.CLASSIFIERS)
def test_one_class_and_unseen_categories_are_no_obstacle(name):
    kind = classifiers.CLASSIFIERS[name]
    model = kind(REFERENCE.take(np.flatnonzero(CLASSES[:200] == 5)[:2]), Settings.of(name))
    queries = np.array([[0, 0, 0, -1], [0, 0, 0, 99]], np.float32)
    assert model.predict(queries, Choice(np.ones(4), (0,) * len(kind.grid))).tolist() == [5, 5]


def test_neighbouring_levels_are_one_bit_apart():
    validation = Validation(REFERENCE, Settings.of("bayes"), RNG)
    masks = np.array([validation.mask(CHOICE._replace(levels=(level, 0))) for level in range(8)])
    assert (masks[1:] != masks[:-1]).sum(axis=1).tolist() == [1] * 7
    assert [validation.choice(mask).levels for mask in masks] == [(level, 0) for level in range(8)]
