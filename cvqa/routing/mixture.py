"""The model of one step, answering from the tables."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cvqa.metrics.accuracy import vqa_score
from cvqa.routing.pooling import AnswerSpace, keep_top
from cvqa.routing.router import Router
from cvqa.routing.scaling import Scaling
from cvqa.routing.tables import Floats, Rows, Tables

_CHUNK = 1024


@dataclass(frozen=True)
class Outcome:
    """Answers to some rows, with the pooled probability and the VQA score of each."""

    answers: list[str]
    probability: Floats
    score: Floats


class Mixture:
    def __init__(
        self, tables: Tables, router: Router, inputs: Sequence[str], scalings: Sequence[Scaling]
    ) -> None:
        self._tables, self._router, self._inputs, self._scalings = tables, router, inputs, scalings
        self.experts = router.experts
        self._space = AnswerSpace([tables.answers(expert) for expert in self.experts])

    def weights(self, task: str, rows: Rows) -> Floats:
        return self._router.weights(self._tables[task].inputs(self._inputs, rows))

    def routed(self, task: str, rows: Rows, top_k: int) -> Outcome:
        return self.answer(task, rows, keep_top(self.weights(task, rows), top_k))

    def oracle(self, task: str, rows: Rows) -> Outcome:
        """The task's own expert, which only a caller who knew the task could choose."""
        native = [expert == task for expert in self.experts]
        return self.answer(task, rows, np.tile(np.array(native, float), (len(rows), 1)))

    def answer(self, task: str, rows: Rows, weights: Floats) -> Outcome:
        tables = self._tables[task]
        answers: list[str] = []
        probability = np.empty(len(rows))
        for start in range(0, len(rows), _CHUNK):
            span = slice(start, start + _CHUNK)

            def logits(expert: int, chosen: Rows, chunk: Rows = rows[span]) -> Floats:
                raw = tables.logits(self.experts[expert], chunk[chosen])
                return self._scalings[expert].apply(raw)

            proposals = [tables.proposals[row] for row in rows[span]]
            pooled = self._space.pool(weights[span], logits, proposals)
            answers += [best for [best] in pooled.answers]
            probability[span] = pooled.probabilities[:, 0]
        scores = map(vqa_score, answers, tables.column("answers", rows))
        return Outcome(answers, probability, np.array(list(scores)))
