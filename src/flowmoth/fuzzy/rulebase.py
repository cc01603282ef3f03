"""A TSK+ rule base: rules in raw units that answer everywhere, between the rules too."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from flowmoth.core.atomic import atomic_write
from flowmoth.core.parallel import map_threads
from flowmoth.errors import ModelError
from flowmoth.fuzzy import rulefile
from flowmoth.fuzzy.inputs import LARGEST, Input, read_values
from flowmoth.fuzzy.packing import Packing
from flowmoth.fuzzy.rules import Linear, Rule, check_sharpness, located
from flowmoth.fuzzy.sentences import rule_sentences, support_text
from flowmoth.fuzzy.sets import DEFAULT_SHARPNESS

MAX_RULES, MAX_CLASSES, MAX_INPUTS, MAX_CONDITIONS = 10_000, 10_000, 2_000, 200_000
MAX_FILE_BYTES = 64 * 2**20
_CHUNK_ROWS, _CHUNK_CELLS = 4096, 2**22


@dataclass(frozen=True)
class RuleBase:
    """Inputs and rules, checked when built. With `classes` it classifies; without, it regresses.

    `rows`, in every method, is a Polars or pandas frame (read by name) or an array of shape
    (rows, inputs), in raw units. Some rule fires at any value; only `if_missing` or `otherwise`
    of 0 can silence them all, and then shares are 0 and probabilities and outputs NaN.

    >>> base = RuleBase.from_dict({
    ...     "format": "flowmoth-rules", "version": 1,
    ...     "inputs": [{"name": "x", "range": [0, 1]}],
    ...     "rules": [
    ...         {"name": "low", "if": [{"input": "x", "about": [0, 0.1, 0.2]}], "then": 1},
    ...         {"name": "high", "if": [{"input": "x", "about": [0.8, 0.9, 1]}], "then": 5},
    ...     ],
    ... })
    >>> base.outputs([[0.1], [0.5]]).round(2).tolist()
    [1.0, 3.0]
    """

    inputs: tuple[Input, ...]
    rules: tuple[Rule, ...]
    classes: tuple[str, ...] = ()
    t_norm: Literal["product", "min"] = "product"
    sharpness: float = DEFAULT_SHARPNESS
    """For conditions that state none of their own."""
    description: str = ""

    def __post_init__(self) -> None:
        if self.t_norm not in ("product", "min"):
            raise ModelError(f'"t_norm" must be "product" or "min", not {self.t_norm!r}')
        check_sharpness(self.sharpness)
        _check_count("inputs", len(self.inputs), 1, MAX_INPUTS)
        _check_count("rules", len(self.rules), 1, MAX_RULES)
        _check_count("classes", len(self.classes), 0, MAX_CLASSES)
        _check_count("conditions", sum(len(r.conditions) for r in self.rules), 0, MAX_CONDITIONS)
        _check_distinct("class", self.classes)
        _check_distinct("input", (spec.name for spec in self.inputs))
        _check_distinct("rule", (rule.name for rule in self.rules))
        for spec in self.inputs:
            with located(f"input {spec.name!r}"):
                spec.check()
        for rule in self.rules:
            with located(f"rule {rule.name!r}"):
                rule.check(self.inputs_by_name, self.classes)

    @classmethod
    def from_dict(cls, document: Any) -> "RuleBase":
        return cls(**rulefile.read_document(document))

    def to_dict(self) -> dict[str, Any]:
        return rulefile.write_document(self)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "RuleBase":
        try:
            with Path(path).open("rb") as file:
                data = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror or error}") from error
        with located(str(path)):
            if len(data) > MAX_FILE_BYTES:
                raise ModelError(f"a rule file holds at most {MAX_FILE_BYTES // 2**20} MiB")
            return cls.from_dict(rulefile.decode(data))

    def save(self, path: str | os.PathLike[str]) -> None:
        with atomic_write(path) as file:
            file.write(rulefile.encode(self.to_dict()))

    def sentences(self) -> list[str]:
        """Each rule in words, with its support and precision if it has them."""
        sentences = rule_sentences(self.rules, self.inputs_by_name)
        return [
            sentence if rule.support is None else f"{sentence} [{support_text(rule)}]"
            for rule, sentence in zip(self.rules, sentences, strict=True)
        ]

    def strengths(self, rows: Any, n_jobs: int | None = None) -> np.ndarray:
        """(rows, rules): how far each rule's conditions hold, from 0 to 1, before its weight."""
        return self._map(rows, n_jobs, lambda _, log_firing: np.exp(log_firing), compiled=False)

    def shares(self, rows: Any, n_jobs: int | None = None) -> np.ndarray:
        """(rows, rules): each rule's share of the weighted firing."""
        return self._map(rows, n_jobs, lambda _, log_firing: self.share_out(log_firing))

    def probabilities(self, rows: Any, n_jobs: int | None = None) -> np.ndarray:
        """(rows, classes): the summed shares of each class's rules."""
        if not self.classes:
            raise ModelError("these rules give numbers, not classes: ask for their outputs")
        return self._map(rows, n_jobs, self.conclude)

    def outputs(self, rows: Any, n_jobs: int | None = None) -> np.ndarray:
        """(rows,): the consequents, averaged by share (Eq. 5)."""
        if self.classes:
            raise ModelError("these rules give classes, not numbers: ask for their probabilities")
        return self._map(rows, n_jobs, self.conclude)

    def share_out(self, log_firing: np.ndarray) -> np.ndarray:
        """Shares from the logarithms of firing strengths, both (rules, rows)."""
        return softmax(log_firing + self.log_weights[:, None])

    def conclude(self, values: np.ndarray, log_firing: np.ndarray) -> np.ndarray:
        """Probabilities (classes, rows) or outputs (rows,), given raw (inputs, rows)."""
        shares = self.share_out(log_firing)
        if self.classes:
            answer = np.zeros((len(self.classes), shares.shape[1]))
            for label, share in zip(self.rule_classes, shares, strict=True):
                answer[label] += share
            np.minimum(answer, 1.0, out=answer)
        else:
            missing = np.isnan(values)
            known = np.where(missing, 0.0, np.clip(values, -LARGEST, LARGEST))
            constants, slopes = self.coefficients[:, :1], self.coefficients[:, 1:]
            answer = np.einsum("rn,rn->n", shares, constants + slopes @ known)
            if missing.any():
                answer[(((slopes != 0) @ missing) & (shares > 0)).any(axis=0)] = np.nan
        answer[..., ~shares.any(axis=0)] = np.nan
        return answer

    @cached_property
    def inputs_by_name(self) -> Mapping[str, Input]:
        return {spec.name: spec for spec in self.inputs}

    @cached_property
    def packing(self) -> Packing:
        return Packing(self.inputs, self.rules, self.sharpness, self.t_norm == "product")

    @cached_property
    def log_weights(self) -> np.ndarray:
        return np.log([rule.weight for rule in self.rules])

    @cached_property
    def rule_classes(self) -> np.ndarray:
        """(rules,): the place in `classes` of each rule's class."""
        return np.array([self.classes.index(rule.then) for rule in self.rules])

    @cached_property
    def coefficients(self) -> np.ndarray:
        """(rules, 1 + inputs): each numeric consequent's constant, then its slopes."""
        planes = [rule.then for rule in self.rules if isinstance(rule.then, Linear)]
        names = list(self.inputs_by_name)
        return np.array([[p.constant, *(p.slopes.get(n, 0.0) for n in names)] for p in planes])

    def _map(
        self,
        rows: Any,
        n_jobs: int | None,
        finish: Callable[[np.ndarray, np.ndarray], np.ndarray],
        compiled: bool = True,
    ) -> np.ndarray:
        values, packing = read_values(self.inputs, rows), self.packing
        size = min(_CHUNK_ROWS, _CHUNK_CELLS // max(len(self.rules), packing.n_columns))
        log_firing = packing.terms.log_firing if compiled else packing.terms.plain_log_firing

        def answer(start: int) -> np.ndarray:
            part = values[:, start : start + size]
            return finish(part, log_firing(packing.columns(part))).T

        starts = range(0, max(values.shape[1], 1), size)
        return np.concatenate(list(map_threads(answer, starts, n_jobs)))


def softmax(scores: np.ndarray) -> np.ndarray:
    """Shares along the first axis, computed in place. A column of -inf gives zeros."""
    scores -= np.maximum(scores.max(axis=0), np.finfo(float).min)
    np.exp(scores, out=scores)
    scores /= np.maximum(scores.sum(axis=0), 1.0)
    return scores


def _check_count(nouns: str, count: int, least: int, most: int) -> None:
    if not least <= count <= most:
        raise ModelError(f"a rule base holds from {least} to {most:,} {nouns}, not {count:,}")


def _check_distinct(noun: str, names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ModelError(f"{noun} {name!r}: the name is used twice")
