"""Training the rule scorer: pick features, grow short crisp rules, then soften and weigh them."""

from dataclasses import replace

import numpy as np

from flowmoth.core.schema import NORMAL, UNKNOWN
from flowmoth.core.tally import Progress, no_progress
from flowmoth.errors import InputError
from flowmoth.fuzzy.boxes import Binning
from flowmoth.fuzzy.descent import descend
from flowmoth.fuzzy.entropy import CrossEntropy
from flowmoth.fuzzy.examples import Examples, balanced_sample
from flowmoth.fuzzy.growth import BinnedExamples, CrispRule, Grower, restatements
from flowmoth.fuzzy.inputs import CategoryInput, Input
from flowmoth.fuzzy.readable import heaviest_first
from flowmoth.fuzzy.rulebase import RuleBase
from flowmoth.fuzzy.rules import OneOf, Rule
from flowmoth.fuzzy.scaling import measure_input
from flowmoth.fuzzy.support import meeting, with_support
from flowmoth.models.scorers.protocol import TrainingRows
from flowmoth.models.scorers.rules.scorer import RuleScorer, log_votes, rule_classes, rule_values
from flowmoth.models.scorers.rules.search import search_features

MOST_RULES = 64
MOST_INPUTS_PER_RULE = 4
_SAMPLE_ROWS = 24_000
_BALANCE = 0.5
_FAMILY_WEIGHT = 0.3
"""How much naming the family counts, beside telling attack from normal."""
_DECOY_SHARE = 0.015
_REACH = 0.02
_FEWEST_NORMAL_ROWS = 50
"""Fewer cannot say what is normal, so whatever no attack rule takes counts as normal."""
_FEW_RULES, _RESTATEMENTS = 16, 3
_ANCHOR, _STEPS = 1.0, 50
_NO_RULE = "no rule tells the attack rows from the normal rows; more rows or features are needed"


def fit_rule_scorer(
    training: TrainingRows, seed: int, n_jobs: int | None, progress: Progress = no_progress
) -> RuleScorer:
    rng, classes = np.random.default_rng(seed), rule_classes(training.families)
    inputs, examples = _sample(training, rng)
    binnings = [Binning.fit(*pair) for pair in zip(inputs, examples.values, strict=True)]
    plain, grower = (
        BinnedExamples.of(binnings, examples),
        _grower(len(training.families), len(classes)),
    )
    chosen, curve = search_features(plain, rng, n_jobs, progress)
    progress("Growing rules", 0.7)
    with_decoys = _with_decoys(examples, classes.index(UNKNOWN), chosen, rng)
    binned = BinnedExamples.of(binnings, with_decoys).on_inputs(chosen)
    grown = [r.among(chosen) for r in grower.with_best_cost(binned, rng, n_jobs).grow(binned)]
    if np.count_nonzero(examples.targets == 0) < _FEWEST_NORMAL_ROWS:
        grown = [rule for rule in grown if rule.then > 0]
    spare = _spare_rules(grown, plain)
    base = _with_true_families(_fuzzy_rules(grown + spare, binnings, classes), training)
    for done in (0.75, 0.85):
        progress("Tuning rules", done)
        # The bounds stay on their round values: moving them gained nothing on held-out rows.
        base = _without_idle_rules(base, examples, len(spare))
        loss = CrossEntropy(base, with_decoys, n_jobs, grower.questions, move_values=False)
        base = loss.rule_base(descend(loss, _ANCHOR, _STEPS))
    base = _tidy(base)
    base = with_support(base, _every_row(base, training))
    return RuleScorer(base, training.families, _held_out_counts(base, training), curve)


def _sample(training: TrainingRows, rng: np.random.Generator) -> tuple[list[Input], Examples]:
    """Distinct rows of mean weight 1, in which normal rows and attacks weigh the same."""
    values, classes = training.fit.values.T, training.fit_classes
    every = Examples(values, classes, np.ones(len(classes)))
    kept, weights = balanced_sample(every, _BALANCE, _SAMPLE_ROWS, rng)
    values, classes = values[:, kept], classes[kept]
    sides = np.minimum(classes, 1)
    weights *= len(kept) / 2 / np.bincount(sides, weights)[sides]
    inputs: list[Input] = []
    for feature, column in zip(training.encoder.spec.features, values, strict=True):
        if feature.kind == "category":
            categories = training.encoder.categories[feature.name]
            inputs.append(CategoryInput(feature.name, categories, feature.description))
            continue
        spec = measure_input(feature.name, column)
        fill = None if np.isnan(column).any() else spec.fill
        spec = replace(
            spec, fill=fill, clip=True, unit=feature.unit, description=feature.description
        )
        column[:] = spec.settle(column)
        inputs.append(spec)
    return inputs, Examples(values, classes, weights)


def _with_decoys(
    examples: Examples, unknown: int, chosen: np.ndarray, rng: np.random.Generator
) -> Examples:
    """Add light rows whose chosen values come each from another row, as attacks of no family.

    They make a normal rule say what normal rows are like, not only how known attacks differ.
    """
    size = len(examples) // 4 + 1
    decoys = examples.values[:, :size].copy()
    decoys[chosen] = [rng.choice(column, size) for column in examples.values[chosen]]
    return Examples(
        np.hstack([examples.values, decoys]),
        np.append(examples.targets, np.full(size, unknown)),
        np.append(examples.weights, np.full(size, _DECOY_SHARE * len(examples) / size)),
    )


def _grower(n_families: int, n_classes: int) -> Grower:
    each = np.arange(n_classes)
    return Grower(
        questions=[(1.0, np.minimum(each, 1)), (_FAMILY_WEIGHT, each)],
        background=np.where(each == 0, 1.0, 1 / (n_classes - 1)),
        n_classes=n_families,
        most_rules=MOST_RULES - 1,
        most_inputs=MOST_INPUTS_PER_RULE,
        cost=1.0,
    )


def _spare_rules(grown: list[CrispRule], examples: BinnedExamples) -> list[CrispRule]:
    """Where a few rules suffice, the attack rules said again with other features.

    Easy rows cannot tell which of several perfect cues will last: the next password guessing may
    use another protocol.
    """
    if len(grown) >= _FEW_RULES:
        return []
    spare = {
        (again.then, *((at, test.tobytes()) for at, test in sorted(again.box.items()))): again
        for rule in grown
        if rule.then > 0
        for again in restatements(rule, examples, _RESTATEMENTS, most_inputs=2)
    }
    return list(spare.values())


def _fuzzy_rules(
    grown: list[CrispRule], binnings: list[Binning], classes: tuple[str, ...]
) -> RuleBase:
    rules = [rule.softened(str(at), binnings, classes, _REACH) for at, rule in enumerate(grown)]
    inputs = tuple(binning.spec for binning in binnings)
    if not rules:
        raise InputError(_NO_RULE)
    rest = UNKNOWN if any(rule.then == NORMAL for rule in rules) else NORMAL
    return RuleBase(inputs, (*rules, Rule("otherwise", (), rest)), classes)


def _every_row(base: RuleBase, training: TrainingRows) -> Examples:
    classes = training.fit_classes
    return Examples(rule_values(base, training.fit.frame), classes, np.ones(len(classes)))


def _with_true_families(base: RuleBase, training: TrainingRows) -> RuleBase:
    """Let each attack rule conclude the commonest family of the rows that meet it.

    Growth favours rare families so as to detect them, and would name one for a few of its rows.
    """
    attacks = _every_row(base, training).take(training.fit_classes > 0)

    def renamed(rule: Rule) -> Rule:
        if rule.then in (NORMAL, UNKNOWN):
            return rule
        met = attacks.targets[meeting(base, rule.conditions, attacks.values)]
        return replace(rule, then=base.classes[np.bincount(met).argmax()]) if len(met) else rule

    return replace(base, rules=tuple(map(renamed, base.rules)))


def _without_idle_rules(base: RuleBase, examples: Examples, n_spare: int) -> RuleBase:
    """Keep the rules that lead a row of their own class, the first of each class, and the spare
    rules and the fallback, which come last."""
    votes, last = log_votes(base, examples.values), len(base.rules) - 1
    votes[last - n_spare : last] = -np.inf
    leader = votes.argmax(axis=0)
    busy = leader[base.rule_classes[leader] == examples.targets]
    firsts = np.unique(base.rule_classes, return_index=True)[1]
    kept = np.unique([*busy, *firsts, *range(last - n_spare, last + 1)])
    return replace(base, rules=tuple(base.rules[place] for place in kept))


def _tidy(base: RuleBase) -> RuleBase:
    """Name the rules, heaviest first, and list only the inputs and categories that they use."""
    *rules, otherwise = base.rules
    inputs = []
    for spec in base.inputs:
        tests = [c for rule in rules for c in rule.conditions if c.input == spec.name]
        if isinstance(spec, CategoryInput):
            used = {name for test in tests if isinstance(test, OneOf) for name in test.categories}
            spec = replace(spec, categories=tuple(sorted(used)))
        if tests:
            inputs.append(spec)
    return replace(base, inputs=tuple(inputs), rules=(*heaviest_first(rules), otherwise))


def _held_out_counts(base: RuleBase, training: TrainingRows) -> np.ndarray:
    leader = log_votes(base, rule_values(base, training.validation.frame)).argmax(axis=0)
    said, truth = base.rule_classes[leader], training.validation_classes
    counted = leader, leader[said == truth], leader[(said > 0) == (truth > 0)]
    return np.array([np.bincount(rules, minlength=len(base.rules)) for rules in counted], np.int64)
