import pytest
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from flowmoth.core.estimator_import import describe, import_estimator, with_seed
from flowmoth.errors import InputError

TREE = "sklearn.tree:DecisionTreeClassifier"


def test_parameters_follow_in_brackets():
    assert import_estimator(TREE).max_depth is None
    tree = import_estimator(f"{TREE}(max_depth=3, class_weight={{0: 1, 1: 2.5}})")
    assert (tree.max_depth, tree.class_weight) == (3, {0: 1, 1: 2.5})


def test_estimators_nest_and_are_described_as_they_were_named():
    best = "sklearn.feature_selection:SelectKBest(score_func=sklearn.feature_selection:chi2)"
    name = f"sklearn.pipeline:Pipeline(steps=[('a:b', {best}), ('c', {TREE}(max_depth=2))])"
    pipeline = import_estimator(name)
    assert (pipeline["a:b"].score_func.__name__, pipeline["c"].max_depth) == ("chi2", 2)
    assert describe(pipeline) == name


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("lightgbm", "package.module:Class"),
        ("no_such_package:Tree", "No module named 'no_such_package'"),
        ("sklearn.tree:Tree2", "no attribute 'Tree2'"),
        ("pathlib:Path", "not the class of a scikit-learn estimator"),
        (f"{TREE}(depth=3)", "unexpected keyword argument 'depth'"),
        (f"{TREE}(max_depth=math:sqrt())", "math.sqrt is not the class"),
        (f"{TREE}(3)", "give keywords"),
        (f"{TREE}(criterion=entropy)", "give keywords"),
        (f"{TREE}(max_depth=int('3'))", "give keywords"),
    ],
)
def test_a_mistake_is_named(name, cause):
    with pytest.raises(InputError, match=cause):
        import_estimator(name)


def test_only_open_seeds_are_set():
    assert with_seed(make_pipeline(DecisionTreeClassifier()), 7)[0].random_state == 7
    assert with_seed(DecisionTreeClassifier(random_state=1), 7).random_state == 1
