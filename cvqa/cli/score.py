"""`cvqa score`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from cvqa.metrics.accuracy import Rule


def score(
    results: Annotated[
        Path, typer.Argument(help="Records with question_id, answer and, if known, confidence.")
    ],
    annotations: Annotated[
        Path, typer.Option(metavar="FILE", help="The reference answers, by question_id.")
    ],
    rule: Annotated[
        Rule, typer.Option(help="When answers are normalised before they are compared.")
    ] = "official",
    subset: Annotated[
        bool, typer.Option("--subset", help="Leave out questions that RESULTS does not answer.")
    ] = False,
    per_question: Annotated[
        bool, typer.Option("--per-question", help="Also give each question's score.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Score any model's answers by the official VQA rule, and its confidences by ECE."""
    from cvqa.analysis.scoring.score import describe, score_files

    report = score_files(results, annotations, rule, subset=subset, per_question=per_question)
    typer.echo(json.dumps(report, indent=2) if as_json else describe(report))
