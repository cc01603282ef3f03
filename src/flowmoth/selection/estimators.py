"""The user's own scikit-learn estimators: built from text, written as text, and seeded."""

import ast
import inspect
import re
from itertools import takewhile
from pkgutil import resolve_name
from typing import Any

from flowmoth.errors import FlowmothError

_FORM = "write it as package.module:Class or package.module:Class(name=value, ...)"
_TEXT_OR_MODULE = re.compile(r"""('[^']*'|"[^"]*")|([A-Za-z_]\w*):(?=[A-Za-z_])""")


def build_estimator(text: str) -> Any:
    """The estimator that a text names. Its arguments are literals, names and other estimators.

    >>> build_estimator("sklearn.feature_selection:RFE(sklearn.svm:LinearSVC(C=2), step=3)")
    RFE(estimator=LinearSVC(C=2), step=3)
    """
    dotted = _TEXT_OR_MODULE.sub(lambda found: found[1] or f"{found[2]}.", text.strip())
    try:
        built = _value(ast.parse(dotted, mode="eval").body)
        return _call(built, [], {}) if isinstance(built, type) else built
    except SyntaxError as error:
        raise FlowmothError(f"cannot read {text!r}: {_FORM}") from error
    except (ImportError, AttributeError, TypeError, ValueError) as error:
        raise FlowmothError(f"cannot build {text!r}: {error}") from error


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Call(function, arguments, keywords):
            named = {str(keyword.arg): _value(keyword.value) for keyword in keywords}
            return _call(_value(function), list(map(_value, arguments)), named)
        case ast.Attribute():
            return resolve_name(ast.unparse(node))
        case ast.List(items):
            return list(map(_value, items))
        case ast.Tuple(items):
            return tuple(map(_value, items))
        case ast.Name(name):
            raise ValueError(f"{name} needs its module before it or, if it is text, quotes")
    return ast.literal_eval(node)


def _call(kind: Any, arguments: list[Any], named: dict[str, Any]) -> Any:
    if not (isinstance(kind, type) and hasattr(kind, "get_params")):
        raise TypeError(f"{getattr(kind, '__name__', kind)} is no class of scikit-learn estimators")
    return kind(*arguments, **named)


def describe(value: Any) -> str:
    """An estimator as `build_estimator` reads it. Its `repr` may be cut, or hold addresses.

    >>> describe(build_estimator("sklearn.feature_selection:SelectKBest(k=3)"))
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


def seeded(estimator: Any, seed: int) -> Any:
    """A copy that gives the same result each time that it is fitted."""
    from sklearn.base import clone

    unseeded = [
        name
        for name, value in estimator.get_params().items()
        if name.split("__")[-1] == "random_state" and value is None
    ]
    return clone(estimator).set_params(**dict.fromkeys(unseeded, seed))
