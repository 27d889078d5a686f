"""Bayesian aggregation: the one function that both evaluation and prediction answer with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from cvqa.metrics.accuracy import match_key
from cvqa.routing.tables import Floats, Rows


@dataclass(frozen=True)
class Pooled:
    answers: list[list[str]]
    """Each row's best answers, the likeliest first."""
    probabilities: Floats
    """(rows, ranks)"""


def keep_top(weights: Floats, k: int) -> Floats:
    """Zero all but each row's k largest weights, and renormalise (Eq. 10). Ties go to the older."""
    kept = weights.copy()
    np.put_along_axis(kept, np.argsort(-weights, axis=1, kind="stable")[:, k:], 0, axis=1)
    return kept / kept.sum(axis=1, keepdims=True)


class AnswerSpace:
    """The union of the experts' vocabularies, in which `Yes` and `yes` are one answer."""

    def __init__(self, vocabularies: Sequence[Sequence[str]]) -> None:
        self._vocabularies = vocabularies
        self._index: dict[str, int] = {}
        self._columns = [
            np.array([self._index.setdefault(match_key(a), len(self._index)) for a in answers])
            for answers in vocabularies
        ]

    def pool(
        self,
        weights: Floats,
        logits: Callable[[int, Rows], Floats],
        proposals: Sequence[Sequence[str]],
        ranks: int = 1,
    ) -> Pooled:
        """p(a) = sum_t w_t softmax(logits_t)(a), with 0 where expert t lacks answer a (Eq. 8).

        `weights` is (rows, experts). `logits(t, rows)` is asked only for rows that give expert t
        weight; its columns are t's vocabulary, then any slots for the rows' `proposals`.
        """
        slots = np.array([self._place(row) for row in proposals], np.intp)
        width = len(self._index) + slots.shape[1]
        pooled, votes = np.zeros((len(weights), width)), []
        for expert, known in enumerate(self._columns):
            if not len(rows := np.flatnonzero(weights[:, expert])):
                continue
            mass = softmax(np.asarray(logits(expert, rows), np.float64), axis=1)
            mass *= weights[rows, expert, None]
            columns = np.hstack([np.tile(known, (len(rows), 1)), slots[rows]])[:, : mass.shape[1]]
            np.add.at(pooled.ravel(), (rows[:, None] * width + columns).ravel(), mass.ravel())
            votes.append((expert, rows, columns, mass))

        answers: list[list[str]] = [[] for _ in proposals]
        probabilities = np.zeros((len(weights), ranks))
        everyone = np.arange(len(weights))
        for rank in range(ranks):
            best = pooled.argmax(axis=1)
            probabilities[:, rank], pooled[everyone, best] = pooled[everyone, best].clip(0, 1), 0
            # The answer is spelled as in the column that gave it most.
            most, origin = np.zeros(len(weights)), np.zeros((len(weights), 2), np.intp)
            for expert, rows, columns, mass in votes:
                given = mass * (columns == best[rows, None])
                wins = given.max(axis=1) > most[rows]
                most[rows[wins]] = given.max(axis=1)[wins]
                origin[rows[wins], 0], origin[rows[wins], 1] = expert, given.argmax(axis=1)[wins]
            for row in np.flatnonzero(probabilities[:, rank]).tolist():
                expert, column = origin[row]
                slot = column - len(vocabulary := self._vocabularies[expert])
                answers[row].append(vocabulary[column] if slot < 0 else proposals[row][slot])
        return Pooled(answers, probabilities)

    def _place(self, proposals: Sequence[str]) -> list[int]:
        size = len(self._index)
        return [
            self._index.get(match_key(text), size + slot) for slot, text in enumerate(proposals)
        ]
