"""A scikit-learn estimator from its name on the command line, `package.module:Class`."""

import ast
import pkgutil
import re
from typing import Any

from flowmoth.errors import InputError

_NAME = re.compile(r"\s*([^\W\d][\w.]*:[\w.]+)\s*(\(.*\))?\s*", re.DOTALL)


def import_estimator(name: str) -> Any:
    """A new estimator. Parameters may follow in brackets, as keywords with literal values.

    Importing runs the module's code, so the name must come from the user and never from a file.

    >>> import_estimator("sklearn.tree:DecisionTreeClassifier(max_depth=3)")
    DecisionTreeClassifier(max_depth=3)
    """
    parts = _NAME.fullmatch(name)
    if parts is None:
        raise InputError(
            f"{name!r} names no estimator: write package.module:Class, "
            "such as sklearn.ensemble:RandomForestClassifier"
        )
    path, parameters = parts[1], _keywords(parts[2] or "()")
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import {path}: {error}") from error
    if not (isinstance(found, type) and hasattr(found, "fit") and hasattr(found, "get_params")):
        raise InputError(f"{path} is not the class of a scikit-learn estimator")
    try:
        return found(**parameters)
    except (TypeError, ValueError) as error:
        raise InputError(f"cannot make {name}: {error}") from error


def _keywords(brackets: str) -> dict[str, Any]:
    try:
        match ast.parse(f"estimator{brackets}", mode="eval").body:
            case ast.Call(func=ast.Name(), args=[], keywords=keywords):
                return {str(word.arg): ast.literal_eval(word.value) for word in keywords}
    except (SyntaxError, ValueError, TypeError):
        pass
    raise InputError(
        f"cannot read the parameters {brackets}: give keywords with plain values, "
        "such as (max_depth=3, criterion='entropy')"
    )


def with_seed(estimator: Any, seed: int) -> Any:
    """A copy in which every `random_state` that the user left open is `seed`."""
    from sklearn.base import clone

    open_seeds = {
        name: seed
        for name, value in estimator.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    }
    return clone(estimator).set_params(**open_seeds)
