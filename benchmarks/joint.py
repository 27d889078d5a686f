"""The upper bound that is not continual: one expert trained on all tasks at once."""

from collections.abc import Sequence
from contextlib import chdir
from pathlib import Path

import numpy as np
import pyarrow as pa

from cvqa.backbones.cache import TaskStates
from cvqa.backbones.trunk import Row
from cvqa.experts.cells import compute_cell
from cvqa.experts.params import ExpertParams
from cvqa.experts.runner import ExpertRunner
from cvqa.experts.saving import load_expert
from cvqa.experts.task import Task
from cvqa.experts.training import train_expert
from cvqa.parquet import read_notes, read_table
from cvqa.project import layout
from cvqa.project.sections import read_section, read_tasks
from cvqa.project.workbench import Workbench


class JoinedStates(TaskStates):
    """Several tasks' cached states in a row, so that the trunk need not run again."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._cache = tasks[0].states._cache
        self._origins = [(task.states, row) for task in tasks for row in range(len(task.ids))]
        self._places = {at: states._places[row] for at, (states, row) in enumerate(self._origins)}

    def _read(self, row: int) -> Row:
        states, own_row = self._origins[row]
        return states._read(own_row)


class JoinedTask(Task):
    def __init__(self, tasks: Sequence[Task]) -> None:
        self.name, self.device, self.states = "joint", tasks[0].device, JoinedStates(tasks)
        self.fused = np.vstack([task.fused for task in tasks])
        for column in ("ids", "references", "splits", "proposals"):
            setattr(self, column, [value for task in tasks for value in getattr(task, column)])


def joint_scores(project: Path) -> pa.Table:
    """The `task`, `id`, `split` and `score` of every held-out row. The features must exist."""
    with chdir(project):
        names, params = read_tasks(), read_section("expert", ExpertParams)
        bench = Workbench(read_notes(layout.features_file(names[0]))["revision"])
        tasks = []
        for name in names:
            tables = read_table(layout.task_file(name)), read_table(layout.features_file(name))
            tasks.append(Task(name, *tables, bench.cache, params))
        folder = Path("joint")
        train_expert(bench.backbone, JoinedTask(tasks), params, folder)
        runner, expert = ExpertRunner(bench.backbone), load_expert(folder, bench.backbone)
        cells = [compute_cell(runner, expert, task, train_rows=0) for task in tasks]
    return pa.concat_tables(
        pa.table(
            {
                "task": [name] * len(cell),
                "id": cell["id"],
                "split": cell["split"],
                "score": cell["top_score"],
            }
        )
        for name, cell in zip(names, cells, strict=True)
    )
