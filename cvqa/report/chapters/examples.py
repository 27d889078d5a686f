"""A few test questions, with their images and each expert's vote."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cvqa.core.errors import CvqaError
from cvqa.core.hashing import fraction
from cvqa.data.images import thumbnail
from cvqa.data.rows import read_image_paths
from cvqa.report.evidence import RIGHT, Evidence
from cvqa.report.publishing import Chapter
from cvqa.routing.pooling import keep_top
from cvqa.routing.tables import Tables
from cvqa.storage import layout

_THUMBNAIL = 360


@dataclass(frozen=True)
class ExpertVote:
    expert: str
    answer: str
    weight: float
    pooled: bool


@dataclass(frozen=True)
class Example:
    row: dict[str, Any]
    """Its row of data/predictions.parquet."""
    jpeg: bytes | None
    votes: list[ExpertVote]

    @property
    def right(self) -> bool:
        return self.row["score"] >= RIGHT

    @property
    def references(self) -> list[tuple[str, int]]:
        return Counter(self.row["answers"]).most_common()


def chapter(evidence: Evidence) -> Chapter:
    return Chapter("Examples", examples=find_examples(evidence))


def find_examples(evidence: Evidence) -> list[Example]:
    # A retired task's images are gone.
    live = np.isin(evidence.column("task"), evidence.params.stream.live_tasks)
    columns = (evidence.column(name)[live] for name in ("task", "id", "score"))
    if not (chosen := choose(*columns, count=evidence.params.report.examples)):
        return []
    paths, tables = read_image_paths(evidence.root / layout.STREAM), Tables(evidence.root)
    return [
        Example(row, _thumbnail(evidence.root / paths[row["image"]]), _votes(evidence, tables, row))
        for row in evidence.predictions.filter(live).take(chosen).to_pylist()
    ]


def choose(
    tasks: Sequence[str], ids: Sequence[str], scores: Sequence[float], *, count: int
) -> list[int]:
    """Rows drawn by a hash, right and wrong in turn, each from the task shown least so far."""
    left = sorted(range(len(ids)), key=lambda row: fraction("example", tasks[row], ids[row]))
    chosen: list[int] = []
    shown: Counter[str] = Counter()
    for turn in range(min(count, len(left))):
        wanted = [row for row in left if (scores[row] >= RIGHT) == (turn % 2 == 0)]
        chosen.append(row := min(wanted or left, key=lambda row: shown[tasks[row]]))
        left.remove(row)
        shown[tasks[row]] += 1
    return chosen


def _votes(evidence: Evidence, tables: Tables, row: dict[str, Any]) -> list[ExpertVote]:
    [kept] = keep_top(np.array([row["weights"]]), evidence.params.aggregate.top_k)
    place = tables[row["task"]].ids.index(row["id"])
    votes = []
    for expert, weight, share in zip(evidence.tasks, row["weights"], kept, strict=True):
        answers = tables.read_cell(expert, row["task"], ["top_answer"])["top_answer"]
        votes.append(ExpertVote(expert, answers[place].as_py(), weight, bool(share)))
    return sorted(votes, key=lambda vote: -vote.weight)


def _thumbnail(path: Path) -> bytes | None:
    try:
        return thumbnail(path, _THUMBNAIL)
    except CvqaError:  # Tables can be pulled to a machine that lacks the images.
        return None
