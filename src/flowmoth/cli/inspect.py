"""`flowmoth inspect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from flowmoth.cli import options

if TYPE_CHECKING:
    from flowmoth.cli.job import Job


def inspect(
    model: Annotated[
        Path | None,
        typer.Argument(
            metavar="[MODEL]", help="A model file or a rule file.  [default: the built-in rules]"
        ),
    ] = None,
    report: options.Report = None,
    output_format: options.OutputFormat = options.Format.TEXT,
) -> None:
    """Show what a model has learned, or what fuzzy rules say.

    \b
    Examples:
      flowmoth inspect
      flowmoth inspect site.model --report model.html
      flowmoth inspect --format json > built-in-rules.json
    """
    from flowmoth.cli.job import running

    with running(reads=[model], writes=[report]) as job:
        if model is None or _is_json(model):
            _show_rules(job, model, report, output_format)
        else:
            _show_model(job, model, report, output_format)


def _is_json(path: Path) -> bool:
    with path.open("rb") as file:
        # A byte-order mark, the zeros of UTF-16 and white space may come before the brace.
        return file.read(1024).lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{")


def _show_model(job: "Job", path: Path, report: Path | None, output_format: options.Format) -> None:
    from flowmoth.models.detector import Detector
    from flowmoth.report.model import model_view

    model = Detector.load(path).describe()
    job.show_as(output_format, model, model_view(model))
    if report:
        from flowmoth.report.html.model import write_model

        write_model(report, model, about=[("Model", str(path))])


def _show_rules(
    job: "Job", path: Path | None, report: Path | None, output_format: options.Format
) -> None:
    from flowmoth.detections.builtin_rules import builtin_rules
    from flowmoth.fuzzy.rulebase import RuleBase
    from flowmoth.report.rules import rules_view

    base = builtin_rules() if path is None else RuleBase.load(path)
    job.show_as(output_format, base.to_dict(), rules_view(base, {}))
    if report:
        from flowmoth.report.html.model import write_rules

        write_rules(report, base, about=[("Rules", str(path or "built in"))])
