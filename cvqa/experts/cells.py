"""One cell of the tables: what one expert says about one task's questions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cvqa.backbones.device import frozen_rows
from cvqa.core.hashing import fraction
from cvqa.core.progress import progress_bar
from cvqa.experts.consulting import Consultation, HeadConsultation
from cvqa.experts.likelihood import log_utility
from cvqa.experts.opinion import Opinion
from cvqa.experts.runner import ExpertRunner
from cvqa.experts.saving import Expert
from cvqa.experts.task import Task
from cvqa.experts.vocabulary import Vocabulary
from cvqa.storage.parquet import matrix_column

_BATCH = 128


class _Row(NamedTuple):
    expected_score: float
    top_score: float
    top_answer: str | None
    logits: NDArray[Any] | None = None
    answers: Sequence[str] | None = None
    log_probs: list[float] | None = None
    unfinished: Sequence[str] | None = None


def compute_cells(
    runner: ExpertRunner, experts: Sequence[Expert], task: Task, train_rows: int | None
) -> list[pa.Table]:
    """Utilities for held-out rows and a sample of training rows; answers for held-out rows.

    Each batch is read once for all the experts. Their passes are apart, and so are their bits.
    """
    sample = sorted(task.rows("train"), key=lambda row: fraction("table", task.ids[row]))
    held_out = [row for row, split in enumerate(task.splits) if split != "train"]
    rows, size = sorted([*sample[:train_rows], *held_out]), frozen_rows(_BATCH, task.device)
    kinds = {row: (task.splits[row], bool(task.options[row])) for row in rows}
    # A batch never mixes splits, so not even rounding lets test rows touch a utility.
    batches = [
        batch
        for kind in sorted(set(kinds.values()))
        for batch in task.states.by_length([row for row in rows if kinds[row] == kind], size)
    ]
    adapts = [not own.head or any(up.any() for _, up in own.lora.values()) for own in experts]
    states, found = task.states.batches(batches), [dict[int, _Row]() for _ in experts]
    with progress_bar(f"{task.name}: cells", len(rows), "question", leave=False) as bar:
        for batch in batches:
            state = next(states) if any(adapts) else {}
            proposed, images = task.proposed(batch), task.pooled_images(batch)
            for expert, needs_state, cell in zip(experts, adapts, found, strict=True):
                given = state if needs_state else task.unadapted(batch)
                asked = runner.consult(given, proposed, [(expert, len(batch))], images)
                for row, own in zip(batch, _judge(asked, expert, task, batch), strict=True):
                    cell[row] = _Row(*own[:3]) if task.splits[row] == "train" else own
            bar.update(len(batch))
    return [_table(task, rows, [cell[row] for row in rows]) for cell in found]


def _judge(asked: Consultation, expert: Expert, task: Task, rows: Sequence[int]) -> list[_Row]:
    if task.options[rows[0]]:
        [opinion] = asked.choose([task.options[row] or [] for row in rows])
        return _listed(opinion, len(expert.vocabulary), task, rows)
    if isinstance(asked, HeadConsultation):
        return _over_columns(asked, expert.vocabulary, task, rows)
    scored = _by_references(asked, task, rows)
    if task.splits[rows[0]] == "train":
        return scored
    [opinion] = asked.propose()
    listed = zip(_listed(opinion, 0, task, rows), scored, opinion.unfinished, strict=True)
    return [own._replace(expected_score=e.expected_score, unfinished=cut) for own, e, cut in listed]


def _over_columns(
    asked: HeadConsultation, vocabulary: Vocabulary, task: Task, rows: Sequence[int]
) -> list[_Row]:
    [logits], [opinion], scores = asked.logits, asked.propose(), task.scores(vocabulary, rows)
    best = logits.argmax(-1, keepdim=True)
    expected, top = (logits.softmax(-1) * scores).sum(-1), scores.gather(1, best)[:, 0]
    answers = map(vocabulary.text, best[:, 0].tolist(), opinion.slots)
    return list(map(_Row, expected.tolist(), top.tolist(), answers, opinion.logits))


def _by_references(asked: Consultation, task: Task, rows: Sequence[int]) -> list[_Row]:
    """With no generation, the top answer is known only if it is one of the references."""
    found, candidates = [], list(map(task.candidates, rows))
    for scores, own in zip(candidates, asked.score(list(map(list, candidates))), strict=True):
        utility = log_utility(own, list(scores.values()), among_options=False).exp()
        top = next((text for text, chosen in zip(scores, own.chosen, strict=True) if chosen), None)
        found.append(_Row(min(float(utility), 1), 0 if top is None else scores[top], top))
    return found


def _listed(opinion: Opinion, first_slot: int, task: Task, rows: Sequence[int]) -> list[_Row]:
    found = []
    for row, answers, line in zip(rows, opinion.slots, opinion.logits, strict=True):
        log_probs = line[first_slot : first_slot + len(answers)]
        scores = [task.rule.score(text, task.references[row]) for text in answers]
        best, expected = log_probs.argmax(), min(float(np.exp(log_probs) @ scores), 1)
        found.append(_Row(expected, scores[best], answers[best], None, answers, log_probs.tolist()))
    return found


def _table(task: Task, rows: Sequence[int], found: Sequence[_Row]) -> pa.Table:
    expected, top, top_answers, logits, answers, log_probs, unfinished = zip(*found, strict=True)
    present = np.array([own is not None for own in logits])
    matrix = np.array([own for own in logits if own is not None], np.float16, ndmin=2)
    columns = {
        "id": [task.ids[row] for row in rows],
        "split": [task.splits[row] for row in rows],
        "expected_score": np.array(expected, np.float32),
        "top_score": np.array(top, np.float32),
        "top_answer": pa.array(top_answers, pa.string()),
        "logits": matrix_column(matrix, present),
    }
    if any(answers):
        columns["answers"] = pa.array(answers, pa.list_(pa.string()))
        columns["log_probs"] = pa.array(log_probs, pa.list_(pa.float32()))
    if any(unfinished):
        columns["unfinished"] = pa.array(unfinished, pa.list_(pa.string()))
    return pa.table(columns)
