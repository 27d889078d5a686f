"""The jobs of the `tables` stage: some experts on one task."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from cvqa.experts.cells import compute_cells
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

    def fill(self, experts: Sequence[str], task: str) -> None:
        loaded = [load_expert(layout.EXPERTS / name, self.bench.backbone) for name in experts]
        cells = compute_cells(self._runner, loaded, self._task(task), self._sizes.train_rows)
        for name, expert, cell in zip(experts, loaded, cells, strict=True):
            if (top := self._sizes.top_logits) and cell["logits"].null_count < len(cell):
                cell = keep_top_logits(cell, len(expert.vocabulary), top)
            listed = {"listed": True} if "answers" in cell.column_names else {}
            self.entry(name, task).write_table(cell, **self._notes(name), **listed)

    def _notes(self, expert: str) -> dict[str, Any]:
        return {
            "expert": self.experts[expert],
            **read_vocabulary(layout.EXPERTS / expert).to_record(),
            "top_logits": self._sizes.top_logits,
            "precision": self.precision(),
        }

    def _task(self, name: str) -> Task:
        if not self._open or self._open.name != name:
            self._open = open_task(name, self.bench, self._params)
        return self._open

    @cached_property
    def _runner(self) -> ExpertRunner:
        return ExpertRunner(self.bench.backbone, self._sizes.proposals)
