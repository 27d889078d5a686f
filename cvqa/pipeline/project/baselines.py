"""A baseline's run over the project in the working directory."""

from collections.abc import Sequence
from typing import Any

from cvqa.baselines.plan import Plan
from cvqa.baselines.run import Run
from cvqa.pipeline.jobs.work import open_workbench
from cvqa.storage import layout
from cvqa.storage.parquet import read_notes


def open_run(planned: dict[str, Any], tasks: Sequence[str]) -> Run:
    plan, revision = Plan(**planned), read_notes(layout.features_file(tasks[0]))["revision"]
    files = {task: (layout.task_file(task), layout.features_file(task)) for task in tasks}
    return Run(plan, files, lambda: open_workbench(revision, plan.backbone).cache)
