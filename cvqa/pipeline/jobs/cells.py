"""The jobs of the `tables` stage: one expert on one task."""

from functools import cached_property
from typing import Any

import pyarrow as pa

from cvqa.experts.cells import compute_cell
from cvqa.experts.params import ExpertParams, TableParams
from cvqa.experts.runner import ExpertRunner
from cvqa.experts.saving import load_expert
from cvqa.experts.task import Task, task_digest
from cvqa.experts.vocabulary import read_vocabulary
from cvqa.pipeline.jobs.work import Work, open_task
from cvqa.pipeline.project.sections import read_section, read_tasks
from cvqa.routing.top_logits import keep_top_logits
from cvqa.storage import kinds, layout
from cvqa.storage.store import StoreEntry


class CellWork(Work):
    def __init__(self, revision: str) -> None:
        super().__init__(revision)
        self._params = read_section("expert", ExpertParams)
        self._sizes = read_section("tables", TableParams)
        self.experts = {name: layout.expert_digest(layout.EXPERTS / name) for name in read_tasks()}
        self._contents: dict[str, str] = {}
        self._open: Task | None = None

    def entry(self, expert: str, task: str) -> StoreEntry:
        if task not in self._contents:
            self._contents[task] = task_digest(layout.task_file(task), layout.features_file(task))
        settings = [
            self.bench.identity,
            [self._params.reserved_share, self._params.takes_proposals],
            self._sizes.model_dump(exclude_defaults=True),
        ]
        return kinds.CELLS.entry(self.experts[expert], self._contents[task], settings)

    def prepare(self, task: str) -> None:
        """Run the trunk if the store lacks its states, so that several workers do not each."""
        self._task(task)

    def fill(self, expert: str, task: str) -> None:
        cell = self._compute(expert, task)
        listed = {"listed": True} if "answers" in cell.column_names else {}
        self.entry(expert, task).write_table(cell, **self._notes(expert), **listed)

    def _compute(self, expert: str, task: str) -> pa.Table:
        loaded = load_expert(layout.EXPERTS / expert, self.bench.backbone)
        cell = compute_cell(self._runner, loaded, self._task(task), self._sizes.train_rows)
        top = self._sizes.top_logits
        has_logits = cell["logits"].null_count < len(cell)
        return keep_top_logits(cell, len(loaded.vocabulary), top) if top and has_logits else cell

    def _notes(self, expert: str) -> dict[str, Any]:
        return {
            "expert": self.experts[expert],
            **read_vocabulary(layout.EXPERTS / expert).to_record(),
            "top_logits": self._sizes.top_logits,
        }

    def _task(self, name: str) -> Task:
        if not self._open or self._open.name != name:
            self._open = open_task(name, self.bench, self._params)
        return self._open

    @cached_property
    def _runner(self) -> ExpertRunner:
        return ExpertRunner(self.bench.backbone, self._sizes.proposals)
