"""One task as experts see it: its rows, their cached states and the backbone's proposals."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from cvqa.backbones.base import Proposal
from cvqa.backbones.device import moved
from cvqa.backbones.shards import TaskStates
from cvqa.backbones.untrained import Option
from cvqa.core.errors import CvqaError
from cvqa.core.hashing import digest, fraction
from cvqa.data.rows import read_rule, read_task
from cvqa.experts.params import ExpertParams
from cvqa.experts.vocabulary import Vocabulary
from cvqa.metrics.rules import ScoringRule
from cvqa.storage.parquet import column_matrix, content_digest, read_notes, read_table

TASK_COLUMNS = ("id", "image", "question", "answers", "split")


class Task:
    """`rows` is what `read_task` gives for TASK_COLUMNS."""

    def __init__(
        self,
        name: str,
        rows: pa.Table,
        features: pa.Table,
        states: TaskStates,
        params: ExpertParams,
        rule: ScoringRule,
    ) -> None:
        if not rows["id"].equals(features["id"]):
            raise CvqaError(f"the features of {name} belong to other rows. Run `dvc repro`.")
        images = rows["image"].to_pylist()
        self.name, self.states, self.device = name, states, states.device
        self.rule = rule
        self.ids: list[str] = rows["id"].to_pylist()
        self.references: list[list[str]] = rows["answers"].to_pylist()
        self.options: list[list[str] | None] = (
            rows["options"].to_pylist() if "options" in rows.column_names else [None] * len(rows)
        )
        """Of each multiple-choice question, sorted."""
        self.splits: list[str] = [
            "reserved"
            if split == "val" and fraction("reserved", image) < params.reserved_share
            else split
            for split, image in zip(rows["split"].to_pylist(), images, strict=True)
        ]
        self.proposals = [
            [(Option if options else Proposal)(**own) for own in row if params.takes_proposals]
            for row, options in zip(features["proposals"].to_pylist(), self.options, strict=True)
        ]
        self.fused = column_matrix(features["fused"])
        # A task that was retired in format 1 has none.
        has_images = "pooled_image" in features.column_names
        self._images = column_matrix(features["pooled_image"]) if has_images else None
        self._earned: tuple[Vocabulary | None, dict[int, dict[int, float]]] = None, {}
        """Each row's scores under the latest vocabulary, which every epoch asks for again."""

    def rows(self, split: str) -> list[int]:
        return [row for row, found in enumerate(self.splits) if found == split]

    @property
    def taught_answers(self) -> list[str]:
        return [text for row in self.rows("train") for text in self.references[row]]

    def proposed(self, rows: Sequence[int]) -> list[list[Proposal]]:
        return [self.proposals[row] for row in rows]

    def candidates(self, row: int) -> dict[str, float]:
        """The answers whose likelihood decides a row's utility, each with its score."""
        references = self.references[row]
        texts = self.options[row] or sorted({text.strip() for text in references})
        return {text: self.rule.score(text, references) for text in texts}

    def unadapted(self, rows: Sequence[int]) -> Tensor:
        """What the backbone gives with no LoRA update, straight from the features table."""
        return moved(self.fused[rows], self.device).float()

    def pooled_images(self, rows: Sequence[int]) -> Tensor:
        found = self.fused[rows, :0] if self._images is None else self._images[rows]
        return moved(found, self.device).float()

    def scores(self, vocabulary: Vocabulary, rows: Sequence[int]) -> Tensor:
        """What each of an expert's columns would score, (rows, columns)."""
        if self._earned[0] is not vocabulary:
            self._earned = vocabulary, {}
        width, known = len(vocabulary) + max(map(len, self.proposed(rows))), self._earned[1]
        scores = np.zeros((len(rows), width), np.float32)
        for line, row in zip(scores, rows, strict=True):
            if row not in known:
                known[row] = self._earnings(vocabulary, row)
            line[list(known[row])] = list(known[row].values())
        return torch.from_numpy(scores)

    def _earnings(self, vocabulary: Vocabulary, row: int) -> dict[int, float]:
        proposed = [proposal.text for proposal in self.proposals[row]]
        if options := self.options[row]:
            worth, offered = self.candidates(row), vocabulary.offered(options, proposed)
            return {column: worth[text] for column, text in offered.items()}
        return vocabulary.scores(self.references[row], proposed, self.rule)


def task_digest(rows: Path, features: Path, reads_proposals: bool = True) -> str:
    """What an expert or a baseline reads of a task, as a hash that no file format changes.

    The features follow from the rows and the backbone, but rounding can reorder proposals.
    """
    proposals = pc.list_flatten(read_table(features, ["proposals"])["proposals"])
    texts = pa.table({"proposals": pc.struct_field(proposals, "text")})
    return digest(
        content_digest(read_task(rows, TASK_COLUMNS)),
        content_digest(texts) if reads_proposals else None,
        read_rule(rows).name,
        read_notes(features)["revision"],
    )
