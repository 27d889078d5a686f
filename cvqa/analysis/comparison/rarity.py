"""How rare each test question's answer was in the training rows of its own task."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvqa.analysis.comparison.results import AnswerGroup, TaskAnswers
from cvqa.analysis.params import LongTailParams
from cvqa.metrics import long_tail
from cvqa.metrics.columns import Floats
from cvqa.metrics.rules import ScoringRule, rule_named
from cvqa.storage import layout
from cvqa.storage.archive import retirement_notes
from cvqa.storage.parquet import read_notes, read_table


class Rarity:
    def __init__(
        self, root: Path, tasks: Sequence[str], predictions: pa.Table, params: LongTailParams
    ) -> None:
        self._limits = params.head_above, params.tail_below
        self._owner, self._scores = (predictions[name].to_numpy() for name in ("task", "score"))
        self._trained = {task: training_answers(root, task) for task in tasks}
        rules = {task: _counted_by(root, task) for task in tasks}
        self._answers = [
            (task, long_tail.main_answer(references, rules[task]))
            for task, references in zip(
                self._owner, predictions["answers"].to_pylist(), strict=True
            )
        ]
        self._counts = np.array([self._trained[task][answer] for task, answer in self._answers])
        self._members = long_tail.group_members(self._counts, *self._limits)

    def weights(self) -> dict[str, Floats]:
        """Each long-tail metric's weight for each test row."""
        groups = {f"{name}_accuracy": rows.astype(float) for name, rows in self._members.items()}
        return groups | {"per_answer_accuracy": long_tail.per_answer_weights(self._answers)}

    def describe(self, task: str) -> TaskAnswers:
        counts, own = sorted(self._trained[task].values(), reverse=True), self._owner == task
        groups = {}
        for name, answers in long_tail.group_members(counts, *self._limits).items():
            rows = own & self._members[name]
            accuracy = long_tail.weighted_accuracy(self._scores, rows)
            groups[name] = AnswerGroup(
                answers=int(answers.sum()),
                questions=int(rows.sum()),
                accuracy=None if accuracy is None else round(100 * accuracy, 4),
            )
        return TaskAnswers(counts=counts, groups=groups, unseen=int(np.sum(self._counts[own] == 0)))


def training_answers(root: Path, task: str) -> Counter[str]:
    if retired := retirement_notes(task, root):
        return Counter(retired["answer_counts"])
    rows = read_table(root / layout.task_file(task), ["split", "answers"])
    training = rows.filter(pc.field("split") == "train")["answers"].to_pylist()
    return long_tail.answer_counts(training, _counted_by(root, task))


def _counted_by(root: Path, task: str) -> ScoringRule:
    """A task that was retired before rules were recorded has only its counts by `official`."""
    return rule_named(read_notes(root / layout.task_file(task)).get("scoring", "official"))
