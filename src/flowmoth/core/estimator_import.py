"""A scikit-learn estimator from its name on the command line, `package.module:Class`."""

import ast
import inspect
import pkgutil
import re
from itertools import takewhile
from typing import Any

from flowmoth.errors import InputError

_NAME = re.compile(r"\s*([^\W\d][\w.]*:[\w.]+)\s*(\(.*\))?\s*", re.DOTALL)
_TEXT_OR_MODULE = re.compile(r"""('[^']*'|"[^"]*")|\b([^\W\d]\w*):(?=[^\W\d])""")


def import_estimator(name: str) -> Any:
    """A new estimator. Parameters may follow in brackets, as keywords.

    A value is a literal, a name such as `package.module:function`, or another estimator.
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
    return _made(parts[1], _keywords(parts[2] or "()"))


def _imported(path: str) -> Any:
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import {path}: {error}") from error


def _made(path: str, parameters: dict[str, Any]) -> Any:
    found = _imported(path)
    if not (isinstance(found, type) and hasattr(found, "fit") and hasattr(found, "get_params")):
        raise InputError(f"{path} is not the class of a scikit-learn estimator")
    try:
        return found(**parameters)
    except (TypeError, ValueError) as error:
        raise InputError(f"cannot make {path}: {error}") from error


def _keywords(brackets: str) -> dict[str, Any]:
    dotted = _TEXT_OR_MODULE.sub(lambda found: found[1] or f"{found[2]}.", brackets)
    try:
        match ast.parse(f"estimator{dotted}", mode="eval").body:
            case ast.Call(func=ast.Name(), args=[], keywords=keywords):
                return {str(word.arg): _value(word.value) for word in keywords}
    except InputError:
        raise
    except (SyntaxError, ValueError, TypeError):
        pass
    raise InputError(
        f"cannot read the parameters {brackets}: give keywords with plain values, "
        "such as (max_depth=3, criterion='entropy')"
    )


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Call(func=ast.Attribute() as path, args=[], keywords=keywords):
            return _made(
                ast.unparse(path), {str(each.arg): _value(each.value) for each in keywords}
            )
        case ast.Attribute():
            return _imported(ast.unparse(node))
        case ast.List(items):
            return list(map(_value, items))
        case ast.Tuple(items):
            return tuple(map(_value, items))
    return ast.literal_eval(node)


def describe(value: Any) -> str:
    """An estimator as `import_estimator` reads it. Its `repr` may be cut, or hold addresses.

    >>> describe(import_estimator("sklearn.feature_selection:SelectKBest(k=3)"))
    'sklearn.feature_selection:SelectKBest(k=3)'
    """
    if isinstance(value, list | tuple):
        items = ", ".join(map(describe, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if hasattr(value, "__qualname__"):
        public = takewhile(lambda part: not part.startswith("_"), value.__module__.split("."))
        return f"{'.'.join(public) or value.__module__}:{value.__qualname__}"
    if not hasattr(value, "get_params"):
        return repr(value)
    parameters = inspect.signature(type(value)).parameters
    defaults = {name: describe(parameter.default) for name, parameter in parameters.items()}
    given = {name: describe(each) for name, each in value.get_params(deep=False).items()}
    changed = (f"{name}={text}" for name, text in given.items() if text != defaults.get(name))
    return f"{describe(type(value))}({', '.join(changed)})"


def with_seed(estimator: Any, seed: int) -> Any:
    """A copy in which every `random_state` that the user left open is `seed`."""
    from sklearn.base import clone

    open_seeds = {
        name: seed
        for name, value in estimator.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    }
    return clone(estimator).set_params(**open_seeds)
