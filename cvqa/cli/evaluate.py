"""`cvqa evaluate`."""

import json
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

import cvqa
from cvqa.cli.options import DeviceOption, ImagesOption, ModelArgument, MovedOption, TrustOption
from cvqa.core.errors import CvqaError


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
