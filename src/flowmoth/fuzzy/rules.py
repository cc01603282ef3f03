"""Rules and their conditions, in raw units."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from flowmoth.errors import ModelError
from flowmoth.fuzzy.inputs import CategoryInput, Input, NumberInput

MAX_SHARPNESS = 1e9
DEFAULT_OTHERWISE = 1e-3


@dataclass(frozen=True)
class About:
    """The input is like a triangular set (left, peak, right): the paper's condition."""

    input: str
    triangle: tuple[float, float, float]
    sharpness: float | None = None
    """None takes the rule base's."""
    if_missing: float = 0.0
    """The degree to which the condition holds of a missing value."""

    def check(self, spec: Input) -> None:
        _need_number(spec)
        if not self.triangle[0] <= self.triangle[1] <= self.triangle[2]:
            raise ModelError('"about" must be [left, peak, right], in rising order')
        if self.sharpness is not None:
            check_sharpness(self.sharpness)


@dataclass(frozen=True)
class Bound:
    """The input is `value` or more, or else `value` or less. Short of that, the degree fades."""

    input: str
    value: float
    at_least: bool
    half_at: float | None = None
    """Where the distance factor is one half. None takes the rule base's sharpness."""
    if_missing: float = 0.0

    def check(self, spec: Input) -> None:
        _need_number(spec)
        if self.half_at is None:
            return
        if self.at_least and not self.half_at < self.value:
            raise ModelError('"half_at" must be below "at_least"')
        if not self.at_least and not self.half_at > self.value:
            raise ModelError('"half_at" must be above "at_most"')


@dataclass(frozen=True)
class OneOf:
    """The input is one of these categories, or with `negated` none of them."""

    input: str
    categories: tuple[str, ...]
    negated: bool = False
    otherwise: float = DEFAULT_OTHERWISE
    """The degree of a mismatch."""
    if_missing: float = 0.0

    def check(self, spec: Input) -> None:
        if not isinstance(spec, CategoryInput):
            raise ModelError(f'{spec.name!r} is a number: use "about", "at_least" or "at_most"')
        if not self.categories:
            raise ModelError("it names no category")
        for category in self.categories:
            if category not in spec.codes:
                raise unknown(f"category of {spec.name!r}", category, spec.categories)
        if not 0 <= self.otherwise < 1:
            raise ModelError('"otherwise" must be at least 0 and below 1')


Condition = About | Bound | OneOf


@dataclass(frozen=True)
class Linear:
    """A numeric consequent: the constant plus each slope times its raw input (Eq. 4)."""

    constant: float
    slopes: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Rule:
    """If all the conditions hold, then a class or a number. With none, it always fires in full."""

    name: str
    conditions: tuple[Condition, ...]
    then: str | Linear
    weight: float = 1.0
    description: str = ""
    support: int | None = None
    """How many training rows the rule covers. Like `precision`, it has no part in inference."""
    precision: float | None = None
    """The share of those rows that are of its class."""

    def check(self, inputs: Mapping[str, Input], classes: tuple[str, ...]) -> None:
        if not 0 < self.weight < float("inf"):
            raise ModelError('"weight" must be above 0')
        if self.precision is not None and not (self.support and 0 <= self.precision <= 1):
            raise ModelError('"precision" must be from 0 to 1, and needs a "support" above 0')
        for number, condition in enumerate(self.conditions, 1):
            with located(f"condition {number}"):
                if condition.input not in inputs:
                    raise unknown("input", condition.input, inputs)
                condition.check(inputs[condition.input])
                if not 0 <= condition.if_missing <= 1:
                    raise ModelError('"if_missing" must be from 0 to 1')
        if isinstance(self.then, str):
            if not classes:
                raise ModelError('"then" names a class, but the rule base lists no "classes"')
            if self.then not in classes:
                raise unknown("class", self.then, classes)
        elif classes:
            raise ModelError(f'"then" must be one of the classes: {", ".join(map(repr, classes))}')
        else:
            for name in self.then.slopes:
                if not isinstance(inputs.get(name), NumberInput):
                    numbers = [key for key in inputs if isinstance(inputs[key], NumberInput)]
                    raise unknown("numeric input", name, numbers)


def check_sharpness(sharpness: float) -> None:
    if not 0 < sharpness <= MAX_SHARPNESS:
        raise ModelError(f'"sharpness" must be above 0 and at most {MAX_SHARPNESS:g}')


def unknown(what: str, given: object, known: Iterable[str]) -> ModelError:
    """The error for a name that is not among those known, with the likely one."""
    names = list(known)
    likely = difflib.get_close_matches(str(given), names, n=1)
    listed = ", ".join(map(repr, names[:12])) + (", ..." if len(names) > 12 else "")
    hint = f"did you mean {likely[0]!r}?" if likely else f"choose from {listed}"
    return ModelError(f"{given!r} is not a known {what}; {hint}")


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put the place of a mistake in front of its message."""
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{place}: {error}") from None


def _need_number(spec: Input) -> None:
    if not isinstance(spec, NumberInput):
        raise ModelError(f'{spec.name!r} is a category: use "is" or "is_not"')
