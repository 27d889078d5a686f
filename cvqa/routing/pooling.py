"""Bayesian aggregation: the one function that both evaluation and prediction answer with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from cvqa.experts.vocabulary import Vocabulary
from cvqa.metrics.rules import strictest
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


def probabilities_of(logits: Floats) -> Floats:
    """Each row's softmax, in float64."""
    return softmax(np.asarray(logits, np.float64), axis=1)


class AnswerSpace:
    """The union of the experts' vocabularies, in which `Yes` and `yes` are one answer.

    Prediction knows no task, so the strictest of the experts' own rules says what is one answer.
    """

    def __init__(self, vocabularies: Sequence[Vocabulary]) -> None:
        self._vocabularies = [vocabulary.answers for vocabulary in vocabularies]
        self._key = strictest(vocabulary.rule for vocabulary in vocabularies).key
        self._index: dict[str, int] = {}
        self._columns = [
            np.array([self._index.setdefault(self._key(a), len(self._index)) for a in answers])
            for answers in self._vocabularies
        ]

    def pool(
        self,
        weights: Floats,
        shares: Callable[[int, Rows], Floats],
        proposals: Sequence[Sequence[str]],
        ranks: int = 1,
    ) -> Pooled:
        """p(a) = sum_t w_t p_t(a), with 0 where expert t lacks answer a (Eq. 8).

        `weights` is (rows, experts). `shares(t, rows)` gives p_t, and is asked only for rows that
        give expert t weight; its columns are t's vocabulary, then any slots for their `proposals`.
        """
        slots = np.array([self._place(row) for row in proposals], np.intp)
        width = len(self._index) + slots.shape[1]
        pooled, votes = np.zeros((len(weights), width)), []
        for expert in np.flatnonzero(weights.any(axis=0)).tolist():
            rows, known = np.flatnonzero(weights[:, expert]), self._columns[expert]
            mass = shares(expert, rows) * weights[rows, expert, None]
            # Each column's place in `pooled`, flattened.
            places, starts = np.empty(mass.shape, np.intp), rows[:, None] * width
            np.add(starts, known, out=places[:, : len(known)])
            places[:, len(known) :] = starts + slots[rows, : mass.shape[1] - len(known)]
            np.add.at(pooled.ravel(), places.ravel(), mass.ravel())
            votes.append((expert, rows, places, mass))

        answers: list[list[str]] = [[] for _ in proposals]
        probabilities = np.zeros((len(weights), ranks))
        everyone = np.arange(len(weights))
        for rank in range(ranks):
            best = pooled.argmax(axis=1)
            probabilities[:, rank], pooled[everyone, best] = pooled[everyone, best].clip(0, 1), 0
            # The answer is spelled as in the column that gave it most.
            most, spelling = [0.0] * len(weights), [""] * len(weights)
            for expert, rows, places, mass in votes:
                vocabulary = self._vocabularies[expert]
                is_best = places == (rows * width + best[rows])[:, None]
                for found in np.flatnonzero(is_best).tolist():
                    place, column = divmod(found, is_best.shape[-1])
                    if (given := mass[place, column]) > most[row := rows[place]]:
                        slot, most[row] = column - len(vocabulary), given
                        spelling[row] = vocabulary[column] if slot < 0 else proposals[row][slot]
            for row in np.flatnonzero(probabilities[:, rank]).tolist():
                answers[row].append(spelling[row])
        return Pooled(answers, probabilities)

    def _place(self, proposals: Sequence[str]) -> list[int]:
        size = len(self._index)
        return [
            self._index.get(self._key(text), size + slot) for slot, text in enumerate(proposals)
        ]
