"""One cell of the tables: what one expert says about one task's questions."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from torch import Tensor

from cvqa.backbones.base import State
from cvqa.core.hashing import fraction
from cvqa.core.progress import progress_bar
from cvqa.experts.runner import ExpertRunner
from cvqa.experts.saving import Expert
from cvqa.experts.task import Task
from cvqa.storage.parquet import matrix_column

_BATCH = 128


def compute_cell(
    runner: ExpertRunner, expert: Expert, task: Task, train_rows: int | None
) -> pa.Table:
    """Utilities for held-out rows and a sample of training rows; logits for held-out rows."""
    sample = sorted(task.rows("train"), key=lambda row: fraction("table", task.ids[row]))
    held_out = [row for row, split in enumerate(task.splits) if split != "train"]
    vocabulary = expert.head.vocabulary
    expected, top = np.zeros((2, len(task.ids)), np.float32)
    answers = [""] * len(task.ids)
    logits = np.empty((len(held_out), len(vocabulary) + len(task.proposals[0])), np.float16)
    rows = sorted([*sample[:train_rows], *held_out])
    places = {row: place for place, row in enumerate(held_out)}
    with progress_bar(f"{task.name}: cell", len(rows), "question", leave=False) as bar:
        # A batch never mixes splits, so not even rounding lets test rows touch a utility.
        for split in sorted(set(task.splits)):
            chosen = [row for row in rows if task.splits[row] == split]
            batches = task.states.by_length(chosen, _BATCH)
            for batch, found in zip(batches, _logits(runner, expert, task, batches), strict=True):
                proposals = task.proposed(batch)
                scores, best = task.scores(vocabulary, batch), found.argmax(-1, keepdim=True)
                expected[batch] = (found.softmax(-1) * scores).sum(-1)
                top[batch] = scores.gather(1, best)[:, 0]
                for row, column, proposed in zip(
                    batch, best[:, 0].tolist(), proposals, strict=True
                ):
                    answers[row] = vocabulary.text(column, [p.text for p in proposed])
                if split != "train":
                    # Near 0, float16 is finest: there go the logits that matter.
                    logits[[places[row] for row in batch]] = found - found.gather(1, best)
                bar.update(len(batch))
    return pa.table(
        {
            "id": [task.ids[row] for row in rows],
            "split": [task.splits[row] for row in rows],
            "expected_score": expected[rows],
            "top_score": top[rows],
            "top_answer": [answers[row] for row in rows],
            "logits": matrix_column(logits, np.isin(rows, held_out)),
        }
    )


def _logits(
    runner: ExpertRunner, expert: Expert, task: Task, batches: Sequence[Sequence[int]]
) -> Iterator[Tensor]:
    adapts = any(up.any() for _, up in expert.lora.values())
    inputs: Iterator[State | Tensor] = (
        task.states.batches(batches) if adapts else map(task.unadapted, batches)
    )
    for rows, given in zip(batches, inputs, strict=True):
        yield runner.logits(given, task.proposed(rows), [(expert, len(rows))])[0]
