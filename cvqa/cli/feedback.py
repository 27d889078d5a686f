"""`cvqa triage`, `cvqa add` and `cvqa evaluate`: from a model's traffic to the next model."""

import json
import shlex
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

import cvqa
from cvqa.cli.options import DeviceOption, ModelArgument, MovedOption, TrustOption, parse_columns
from cvqa.core.errors import CvqaError
from cvqa.core.escaping import printable

ImagesOption = Annotated[
    list[Path] | None,
    typer.Option(metavar="DIR", help="The images, if not beside the questions; may be repeated."),
]
ColumnsOption = Annotated[
    list[str] | None, typer.Option("--column", metavar="FIELD=NAME", help="An unusual column name.")
]
EncodingOption = Annotated[str | None, typer.Option(help="Of the questions, if unusual.")]


def triage(
    model: ModelArgument,
    questions: Annotated[Path, typer.Argument(help="A service's log, or a file of questions.")],
    output: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for what to label.")],
    budget: Annotated[int, typer.Option(min=1, help="The most questions to label.")] = 300,
    images: ImagesOption = None,
    columns: ColumnsOption = None,
    encoding: EncodingOption = None,
    list_separator: Annotated[str, typer.Option(help="Between the options in one cell.")] = "|",
    trust_code: TrustOption = False,
    device: DeviceOption = "auto",
    backbone: MovedOption = None,
    question_encoder: MovedOption = None,
) -> None:
    """Group what a model finds unfamiliar into new tasks, and choose questions to label."""
    from cvqa.data.parsing.params import Columns
    from cvqa.data.parsing.questions import read_questions
    from cvqa.feedback.sheets import write_sheets
    from cvqa.feedback.triage import check_can_tell, describe_triage
    from cvqa.feedback.triage import triage as sort_out
    from cvqa.serving.traffic_log import questions_file

    if output.exists() and (output.is_file() or any(output.iterdir())):
        raise CvqaError(f"{output} exists, and may hold answers. Name a new folder.")
    check_can_tell(model)
    names = Columns(**parse_columns(columns or [], ("image", "question", "options")))
    source = questions_file(questions)
    rows = list(read_questions(source, images or [], names, encoding, list_separator or "|"))
    if all(row.problem for row in rows):
        raise CvqaError(rows[0].problem if rows else f"{source} holds no questions.")
    loaded = cvqa.load(
        model,
        device=device,
        trust_code=trust_code,
        backbone=backbone,
        question_encoder=question_encoder,
    )
    found = sort_out(loaded, rows, source, budget)
    typer.echo(printable(describe_triage(found)))
    if found.proposals:
        write_sheets(found, output)
        sheet = shlex.quote(str(output.resolve() / "questions.csv"))
        typer.echo(f"\nLook at {output / 'index.html'}, and fill in the sheet's answer column.")
        typer.echo(f"Then, in the project: cvqa add {sheet}")


def add(
    data: Annotated[
        Path, typer.Argument(help="A filled sheet, or any file of labelled questions.")
    ],
    names: Annotated[
        list[str] | None,
        typer.Option("--name", metavar="OLD=NEW", help="Rename a task; OLD= leaves it out."),
    ] = None,
    images: ImagesOption = None,
    columns: ColumnsOption = None,
    encoding: EncodingOption = None,
) -> None:
    """Append the tasks of a file to this project's stream."""
    from cvqa.data.parsing.params import Columns
    from cvqa.feedback.adding import add_data

    if bare := [name for name in names or [] if "=" not in name]:
        raise CvqaError(f"--name takes OLD=NEW, not {bare[0]!r}.")
    renamed = {old: new for old, _, new in (name.rpartition("=") for name in names or [])}
    fields = parse_columns(columns or [], list(Columns.model_fields))
    added = add_data(data, images or [], renamed, fields, encoding)
    for note in added.notes:
        typer.echo(printable(note), err=True)
    for name, task in added.tasks.items():
        sizes = "{train:,} training, {val:,} validation and {test:,} test questions".format(**task)
        sizes += f" on {task['images']:,} images"
        again = f"{name} now has {sizes}. If they changed, its expert will be trained again."
        typer.echo(again if name in added.grown else f"Added {name}: {sizes}.")
    typer.echo("Next: dvc repro")


def evaluate(
    model: ModelArgument,
    data: Annotated[
        Path, typer.Argument(help="Labelled questions, or a project, whose test rows are used.")
    ],
    against: Annotated[
        Path | None,
        typer.Option(metavar="MODEL", help="Fail if a task is clearly worse than here."),
    ] = None,
    tolerance: Annotated[
        float, typer.Option(min=0, help="Points of accuracy that a task may lose.")
    ] = 0,
    images: ImagesOption = None,
    settings: Annotated[
        list[str] | None, typer.Option("--set", help="How to read DATA, as stream.key=value.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    trust_code: TrustOption = False,
    device: DeviceOption = "auto",
    backbone: MovedOption = None,
    question_encoder: MovedOption = None,
) -> None:
    """Measure a saved model by task, alone or against the one that it would replace."""
    from cvqa.core.plugins import code_from
    from cvqa.core.section import validate
    from cvqa.data.params import StreamParams
    from cvqa.feedback import evaluating, labelled
    from cvqa.metrics.rules import rule_named
    from cvqa.pipeline.project.presets import resolve
    from cvqa.serving.manifest import CODE, read_manifest

    folders = [path.expanduser() for path in (model, against) if path]
    learned, *_ = (getattr(read_manifest(folder), "scoring", {}) for folder in folders)
    values = resolve([], settings or [])
    if others := values.keys() - {"stream"}:
        raise CvqaError(f"only stream.* settings say how to read data, not {min(others)}.*.")
    load = partial(
        cvqa.load,
        device=device,
        trust_code=trust_code,
        backbone=backbone,
        question_encoder=question_encoder,
    )
    with TemporaryDirectory(prefix="cvqa-") as scratch:
        if not (data / "dvc.yaml").exists():
            named = {"data": str(data), "images": [*map(str, images or [])] or None}
            params = validate(StreamParams, values.get("stream", {}) | named, "stream")
            with code_from(folders[0] / CODE if trust_code else None):
                rules = {task: rule_named(name) for task, name in learned.items()}
            rows = labelled.file_rows(params, rules, Path(scratch))
        elif images or settings:
            raise CvqaError(f"{data} is a project, whose rows need no --images or --set.")
        else:
            with code_from(data if trust_code else None):
                rows = labelled.project_rows(data)
        new, *old = (evaluating.answer_all(load(folder), rows, data) for folder in folders)
    report = evaluating.evaluate(rows, new, old[0] if old else None, tolerance)
    typer.echo(json.dumps(report, indent=2) if as_json else evaluating.describe_evaluation(report))
    if report.get("worse"):
        raise typer.Exit(1)
