"""Tune the built-in rules on simulated and public traffic: `python -m scripts.tune_rules`.

The rules are written from knowledge of the behaviours, and this only nudges their bounds. What
counts is whether an *episode* (one attack, or one ordinary conversation) raises an incident, so
the loss is on each episode's highest odds. A bound moves only for a clear gain, which leaves the
many bounds that no episode tests where their author put them. Without --write it changes nothing.
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from benchmarks.harness import public_data
from benchmarks.incidents import ATTACKS, LABELLED_PCS, ORDINARY_LOGS
from benchmarks.scenarios.suite import SCENARIOS, scenario_at, scenario_batches
from flowmoth.core.schema import NORMAL
from flowmoth.detections.builtin_rules import RULE_FILE, builtin_rules
from flowmoth.fuzzy.packing import significant
from flowmoth.fuzzy.rules import Bound
from flowmoth.pipeline.inputs import open_inputs

SEEDS = range(8)
ROWS_PER_RULE = 3  # of each episode: those that the rule holds of most
# An attack should pass even odds with room to spare, and ordinary traffic stay well short.
ATTACK_LOG_ODDS, ORDINARY_LOG_ODDS = 0.5, -1.5
MOST_LOSS = 2.5  # so that an episode that no bound can mend pulls on none
LEAST_GAIN = 1.0
STEPS = (-0.5, -0.25, 0.25, 0.5)  # in distances from a bound to its `half_at`


def simulated_episodes():
    families = pl.Series([family for family, _, _ in SCENARIOS])
    for seed in SEEDS:
        for batch in scenario_batches(seed):
            places = pl.Series(scenario_at(batch.context["ts"].to_numpy()))
            names = f"{seed} " + places.cast(pl.String)
            yield batch.features.with_columns(episode=names, wanted=families.gather(places))


def public_episodes(data):
    for name, source, family in ATTACKS:
        for batch in open_inputs(data / name).batches():
            rows = batch.features.filter(batch.context["id.orig_h"] == source)
            yield rows.with_columns(episode=pl.lit(f"{name} {family}"), wanted=pl.lit(family))
    for path in sorted([*data.glob(ORDINARY_LOGS), *data.glob(LABELLED_PCS)]):
        for batch in open_inputs(path).batches():
            pairs = f"{path.name} " + batch.context["id.orig_h"] + " " + batch.context["id.resp_h"]
            rows = batch.features.with_columns(episode=pairs, wanted=pl.lit(NORMAL))
            yield rows.filter(batch.families == NORMAL) if path.match(LABELLED_PCS) else rows


def telling_rows(rules, rows):
    """The few rows that could become their episode's highest after a nudge."""
    strengths = rules.strengths(rows)[:, 1:]
    row, rule = np.nonzero(strengths > 1e-4)
    table = pl.DataFrame(
        {"row": row, "rule": rule, "strength": strengths[row, rule], "of": rows["episode"][row]}
    )
    best = table.sort("strength", "row", descending=True).group_by("of", "rule").head(ROWS_PER_RULE)
    return rows[best["row"].unique().sort()].select(*rules.inputs_by_name, "episode", "wanted")


@dataclass
class Judge:
    """The loss of a rule base, with each rule's firing kept so that one can be tried alone."""

    rows: pl.DataFrame
    rules: object

    def __post_init__(self):
        self.rows = self.rows.sort("episode", maintain_order=True)
        self.starts = self.rows["episode"].is_first_distinct().arg_true().to_numpy()
        self.wanted = self.rows["wanted"].cast(pl.Enum(self.rules.classes)).to_physical().to_numpy()
        self.firing = self.rules.strengths(self.rows).T * np.exp(self.rules.log_weights)[:, None]
        self.by_class = np.zeros((len(self.rules.classes), self.rows.height))
        np.add.at(self.by_class, self.rules.rule_classes, self.firing)

    def log_odds(self, by_class):
        """Each episode's highest: of its own family, or for an ordinary one, of any."""
        own = by_class[self.wanted, np.arange(len(self.wanted))]
        odds = np.where(self.wanted == 0, by_class[1:].max(axis=0), own) / by_class[0]
        return np.log(np.maximum(np.maximum.reduceat(odds, self.starts), 1e-9))

    def loss(self, by_class):
        peaks, ordinary = self.log_odds(by_class), self.wanted[self.starts] == 0
        short = np.where(ordinary, peaks - ORDINARY_LOG_ODDS, ATTACK_LOG_ODDS - peaks)
        return float(np.clip(short, 0, MOST_LOSS).sum())

    def loss_with(self, place, rule):
        used = {condition.input for condition in rule.conditions}
        inputs = tuple(spec for spec in self.rules.inputs if spec.name in used)
        alone = replace(self.rules, inputs=inputs, rules=(rule,))
        by_class = self.by_class.copy()
        firing = alone.strengths(self.rows, n_jobs=1)[:, 0] * rule.weight
        by_class[self.rules.rule_classes[place]] += firing - self.firing[place]
        return self.loss(by_class)

    def summary(self):
        raised, ordinary = self.log_odds(self.by_class) > 0, self.wanted[self.starts] == 0
        return (
            f"loss {self.loss(self.by_class):.1f}: {(~raised & ~ordinary).sum()} of "
            f"{(~ordinary).sum()} attacks missed, {(raised & ordinary).sum()} false episodes"
        )


def nudged(rules, rule):
    """The rule with one bound moved, in every way that is tried, and a description of the move."""
    for place, bound in enumerate(rule.conditions):
        spec = rules.inputs_by_name[bound.input]
        if not isinstance(bound, Bound) or not spec.unit:
            continue
        ends = spec.to_unit([bound.value, bound.half_at])
        for step in STEPS:
            moved = spec.from_unit(ends + step * abs(ends[0] - ends[1]))
            value, half_at = (significant(end, 2) for end in moved)
            if value != half_at and min(moved) >= 0 and (spec.unit != "share" or max(moved) <= 1):
                conditions = list(rule.conditions)
                conditions[place] = replace(bound, value=value, half_at=half_at)
                move = f"{rule.name}: {bound.input} half at {bound.half_at:g} -> {half_at:g}"
                yield replace(rule, conditions=tuple(conditions)), move


def tuned(judge):
    """Make each rule's best move in turn, until none gains enough."""
    moved = True
    while moved:
        moved = False
        for place in range(1, len(judge.rules.rules)):
            rules = list(judge.rules.rules)
            trials = list(nudged(judge.rules, rules[place]))
            losses = [judge.loss_with(place, rule) for rule, _ in trials]
            if min(losses) <= judge.loss(judge.by_class) - LEAST_GAIN:
                rules[place], move = trials[np.argmin(losses)]
                judge, moved = Judge(judge.rows, replace(judge.rules, rules=tuple(rules))), True
                print(move)
    return judge


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="replace the package's rule file")
    write, rules = parser.parse_args().write, builtin_rules()
    episodes = (simulated_episodes(), public_episodes(public_data()))
    judge = Judge(pl.concat(telling_rows(rules, rows) for part in episodes for rows in part), rules)
    print("Before:", judge.summary())
    judge = tuned(judge)
    print("After:", judge.summary())
    if write:
        judge.rules.save(RULE_FILE)


if __name__ == "__main__":
    main()
