"""`flowmoth evaluate`."""

from enum import StrEnum
from typing import Annotated

import typer

from flowmoth.cli import options


class EvaluationFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"
    LATEX = "latex"
    CSV = "csv"


def evaluate(
    data: options.Data,
    model: options.Model,
    label: options.Label = None,
    normal_labels: options.NormalLabels = None,
    report: options.Report = None,
    jobs: options.Jobs = None,
    output_format: Annotated[
        EvaluationFormat, typer.Option("--format", help="How to print the result.")
    ] = EvaluationFormat.TEXT,
    quiet: options.Quiet = False,
) -> None:
    """Measure a model on labelled data that it was not trained on.

    \b
    Examples:
      flowmoth evaluate KDDTest+.txt --model nsl.model
      flowmoth evaluate labelled/ --model site.model --report evaluation.html
      flowmoth evaluate test.csv --model flows.model --format latex > results.tex
    """
    from flowmoth.cli.job import running

    with running(reads=[*data, model], writes=[report], quiet=quiet) as job:
        job.progress("evaluating")
        from flowmoth.report.evaluation import evaluation_csv, evaluation_tables, evaluation_view
        from flowmoth.report.tabular import latex_tables, markdown_tables
        from flowmoth.report.wording import about
        from flowmoth.workflows.evaluate import evaluate as evaluate_model

        result = evaluate_model(
            data,
            model,
            label=label,
            normal_labels=tuple(normal_labels or ()),
            n_jobs=jobs,
            tally=job.tally,
        )
        if output_format is EvaluationFormat.CSV:
            job.write(evaluation_csv(result).encode())
        elif output_format is EvaluationFormat.MARKDOWN:
            job.write(markdown_tables(evaluation_tables(result)).encode())
        elif output_format is EvaluationFormat.LATEX:
            job.write(latex_tables(evaluation_tables(result)).encode())
        else:
            job.show_as(options.Format(output_format), result.to_dict(), evaluation_view(result))
        if report:
            from flowmoth.report.html.evaluation import write_evaluation

            write_evaluation(report, result, about=about(data, model), tally=job.tally)
