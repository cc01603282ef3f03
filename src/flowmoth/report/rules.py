"""A rule base in words, and in the terminal."""

from collections.abc import Mapping

from rich.console import Group, RenderableType
from rich.text import Text

from flowmoth.fuzzy.rulebase import RuleBase
from flowmoth.fuzzy.rules import Rule
from flowmoth.fuzzy.sentences import formula, premise, support_text
from flowmoth.report.terminal import bullets, heading, indented, spaced, text
from flowmoth.report.wording import counted, number

HOW_RULES_FIRE = (
    "A rule fires by degree, also when a value falls short of a condition, so a row between "
    "the rules still gets an answer."
)
WHAT_SUPPORT_IS = (
    "Support is the number of training rows that a rule covers, and precision the share of them "
    "that are of its class. Where rules overlap, the heavier leads."
)
ALWAYS = "no conditions: it wins where no other rule fires more strongly"


def rules_title(base: RuleBase) -> str:
    return f"{counted(len(base.rules), 'fuzzy rule')} over {counted(len(base.inputs), 'input')}"


def support_note(base: RuleBase) -> str:
    return WHAT_SUPPORT_IS if any(rule.support is not None for rule in base.rules) else ""


def conditions(rule: Rule, base: RuleBase) -> dict[str, str]:
    """What the rule asks of each of its inputs."""
    names = dict.fromkeys(condition.input for condition in rule.conditions)
    return {
        name: premise([c for c in rule.conditions if c.input == name], base.inputs_by_name)
        for name in names
    }


def conclusion(rule: Rule) -> str:
    return rule.then if isinstance(rule.then, str) else formula(rule.then)


def remarks(rule: Rule, records: Mapping[str, str]) -> str:
    weight = "" if rule.weight == 1 else f"weight {number(rule.weight)}"
    return "; ".join(filter(None, [weight, support_text(rule), records.get(rule.name)]))


def rules_view(base: RuleBase, records: Mapping[str, str]) -> RenderableType:
    notes = filter(None, [base.description or HOW_RULES_FIRE, support_note(base)])
    opening = Group(heading(rules_title(base)), *map(text, notes))
    return spaced([opening, *(_rule_view(rule, base, records) for rule in base.rules)])


def _rule_view(rule: Rule, base: RuleBase, records: Mapping[str, str]) -> RenderableType:
    title = Text.assemble(heading(rule.name), " -> ", text(conclusion(rule), "cyan"))
    notes = [text(note, "dim") for note in (rule.description, remarks(rule, records)) if note]
    demands = list(conditions(rule, base).values()) or [ALWAYS]
    return Group(title, indented(Group(*notes, bullets(demands))))
