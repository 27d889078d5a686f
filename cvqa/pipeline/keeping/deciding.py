"""Whether a task's expert is kept, found in the store, or trained."""

import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from cvqa.backbones.sources import Source
from cvqa.data.parsing.records import quote
from cvqa.data.rows import read_rule
from cvqa.experts.vocabulary import merged_answers, read_vocabulary
from cvqa.pipeline.keeping.packing import packed_provenance, unpack
from cvqa.pipeline.keeping.provenance import Provenance, wanted_expert
from cvqa.pipeline.keeping.stash import known_experts, standing_request, stash
from cvqa.pipeline.project.lock import read_lock
from cvqa.pipeline.project.params import Params
from cvqa.storage import kinds, layout
from cvqa.storage.parquet import read_table

_SHOWN = 3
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
    rows = layout.task_file(task, stream)
    wanted = wanted_expert(task, rows, backbone, params, standing_request(task, params))
    reasons: list[str] = []
    for found, packed in known_experts(task, params):
        if not (changes := found.changes(wanted)):
            return Decision(task, "keep", [], _notices(found, packed, rows), wanted, packed)
        reasons = reasons or changes
    if packed_provenance(wanted.entry.path):
        return Decision(task, "restore", reasons, [], wanted, wanted.entry.path)
    return Decision(task, "train", reasons or [_absence(task)], [], wanted, wanted.entry.path)


def due_experts(backbone: Source, params: Params) -> list[Decision]:
    decisions = (decide(task, backbone, params) for task in params.stream.tasks)
    return [decision for decision in decisions if decision.action == "train"]


def _notices(kept: Provenance, packed: Path | None, rows: Path) -> list[str]:
    retrain = f"`cvqa retrain {kept.task}`"
    if kept.predates_rules and (merged := _merged_answers(kept.task, packed, rows)):
        shown = "; ".join(" and ".join(map(quote, group[:_SHOWN])) for group in merged[:_SHOWN])
        more = f"; and {len(merged) - _SHOWN:,} more groups" if merged[_SHOWN:] else ""
        return [f"It merged answers that differ ({shown}{more}). Run {retrain} to part them."]
    if kept.rows is None:
        return [f"The rows that it learned are not known. If they have changed, run {retrain}."]
    if kept.versions != kinds.EXPERTS.versions:
        return [f"Another version of cvqa trained it. {retrain} would renew it."]
    return []


def _merged_answers(task: str, packed: Path | None, rows: Path) -> list[list[str]]:
    with tempfile.TemporaryDirectory(prefix="cvqa-") as scratch:
        folder = Path(scratch, task) if packed else layout.EXPERTS / task
        if packed:
            unpack(packed, folder)
        return merged_answers(read_vocabulary(folder), read_table(rows), read_rule(rows))


def _absence(task: str) -> str:
    if f"expert@{task}" in read_lock():
        return "the one that dvc.lock records is neither here nor on DVC's remote"
    return "it has none yet"
