"""`cvqa score`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from cvqa.cli.options import parse_columns
from cvqa.metrics.params import RuleChoice

_FIELDS = (
    *("prediction", "answer", "answers", "confidence", "image", "question"),
    *("task", "question_type", "answer_type", "id"),
)


def score(
    results: Annotated[
        Path, typer.Argument(help="Records with question_id, answer and, if known, confidence.")
    ],
    annotations: Annotated[
        Path, typer.Option(metavar="FILE", help="The reference answers, by question_id.")
    ],
    rule: Annotated[
        RuleChoice,
        typer.Option(
            help="What counts as the same answer. auto is official for data with ten annotators, "
            "and otherwise plain."
        ),
    ] = "auto",
    columns: Annotated[
        list[str] | None,
        typer.Option(
            "--column",
            metavar="FIELD=NAME",
            help=f"An unusual column name in either file, for one of: {', '.join(_FIELDS)}.",
        ),
    ] = None,
    list_separator: Annotated[
        str | None, typer.Option(help="Between the references in a cell of --annotations.")
    ] = None,
    encoding: Annotated[str | None, typer.Option(help="Of both files, if unusual.")] = None,
    subset: Annotated[
        bool, typer.Option("--subset", help="Leave out questions that RESULTS does not answer.")
    ] = False,
    per_question: Annotated[
        bool, typer.Option("--per-question", help="Also give each question's score.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Score any model's answers against references, and its confidences by ECE."""
    from cvqa.analysis.scoring.score import describe, score_files

    report = score_files(
        results,
        annotations,
        rule,
        subset=subset,
        per_question=per_question,
        columns=parse_columns(columns or [], _FIELDS),
        encoding=encoding,
        separator=list_separator,
    )
    typer.echo(json.dumps(report, indent=2) if as_json else describe(report))
