"""`cvqa status` and `cvqa retrain`."""

import json
from typing import Annotated

import typer

from cvqa.core.errors import CvqaError


def status(as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """Say which experts the next `dvc repro` would train, and why."""
    from cvqa.pipeline.status import next_run

    decisions = next_run()
    train = [decision.task for decision in decisions if decision.action == "train"]
    if as_json:
        tasks = {
            found.task: {"action": found.action, "reasons": found.reasons, "notices": found.notices}
            for found in decisions
        }
        typer.echo(json.dumps({"train": train, "tasks": tasks}, indent=2))
        return
    for decision in decisions:
        typer.echo(decision.describe())
    typer.echo(f"The next run would train {', '.join(train) or 'no expert'}.")


def retrain(
    tasks: Annotated[
        list[str] | None, typer.Argument(metavar="TASK...", help="Ids in stream.tasks.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Every task that is not retired.")] = False,
) -> None:
    """Have the next `dvc repro` train these tasks' experts again."""
    from cvqa.pipeline.status import request_retraining

    if bool(tasks) == every:
        raise CvqaError("name the tasks to retrain, or give --all, but not both.")
    asked = request_retraining(None if every else tasks)
    typer.echo(f"The next `dvc repro` will train {', '.join(asked)} again.")
