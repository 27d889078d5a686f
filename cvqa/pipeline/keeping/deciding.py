"""Whether a task's expert is kept, found in the store, or trained."""

from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Literal

from cvqa.backbones.sources import Source
from cvqa.pipeline.keeping.packing import packed_provenance, unpack
from cvqa.pipeline.keeping.provenance import Provenance, wanted_expert
from cvqa.pipeline.keeping.stash import in_workspace, stash, stashed
from cvqa.pipeline.project.lock import read_lock
from cvqa.pipeline.project.params import Params
from cvqa.storage import layout

_PHRASES = {
    "keep": "keep its expert",
    "restore": "take a trained expert from the store",
    "train": "train its expert",
    "retired": "keep its expert, as it is retired",
}


@dataclass(frozen=True)
class Decision:
    task: str
    action: Literal["keep", "restore", "train", "retired"]
    reasons: list[str] = field(default_factory=list)
    """Why the task's latest expert does not serve."""
    notices: list[str] = field(default_factory=list)
    wanted: Provenance | None = None
    packed: Path | None = None
    """Where the expert is, or will be once trained. None if the workspace has it."""

    def describe(self) -> str:
        why = f", because {' and '.join(self.reasons)}" if self.reasons else ""
        return "\n  ".join([f"{self.task}: {_PHRASES[self.action]}{why}.", *self.notices])

    def deliver(self) -> None:
        """Put the expert in the workspace. One that is due must have been trained."""
        assert self.wanted
        if self.packed:
            unpack(self.packed, layout.EXPERTS / self.task)
            if found := packed_provenance(self.packed):
                stash(found.model_copy(update={"rows": self.wanted.rows}))


def decide(task: str, backbone: Source, params: Params, stream: Path = layout.STREAM) -> Decision:
    """`stream` is the folder of the rows that the expert must have learned."""
    if task in params.stream.retired:
        return Decision(task, "retired")
    rows = stream / layout.task_file(task).relative_to(layout.STREAM)
    wanted, present = wanted_expert(task, rows, backbone, params), in_workspace(task, params)
    reasons: list[str] = []
    for found, packed in chain([(present, None)] if present else [], stashed(task)):
        if not (changes := found.changes(wanted)):
            return Decision(task, "keep", [], _notices(found, wanted), wanted, packed)
        reasons = reasons or changes
    if packed_provenance(wanted.entry.path):
        return Decision(task, "restore", reasons, [], wanted, wanted.entry.path)
    return Decision(task, "train", reasons or [_absence(task)], [], wanted, wanted.entry.path)


def due_experts(backbone: Source, params: Params) -> list[Decision]:
    decisions = (decide(task, backbone, params) for task in params.stream.tasks)
    return [decision for decision in decisions if decision.action == "train"]


def _notices(found: Provenance, wanted: Provenance) -> list[str]:
    if found.versions == wanted.versions:
        return []
    return [f"Another version of cvqa trained it; `cvqa retrain {found.task}` would renew it."]


def _absence(task: str) -> str:
    if f"expert@{task}" in read_lock():
        return "the one that dvc.lock records is not here (`dvc pull` may fetch it)"
    return "it has none yet"
