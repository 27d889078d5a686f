"""What an expert says about some questions, in the one form that scaling and pooling take."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

_NEGLIGIBLE = 1e-6  # What rounding leaves of probabilities that sum to 1.
_LEAST_LOG_PROB = -70.0  # Its exponential stays above 0 in float64 at the lowest temperature, 0.1.

Listed = Sequence[tuple[str, float]]
"""Answers to one question, each with its log-probability."""


@dataclass(frozen=True)
class Opinion:
    """The columns are the expert's vocabulary, and then a slot for each of a row's own answers.

    A column past a row's slots belongs to no answer. It is -inf, or holds the probability of all
    the answers that are not listed.
    """

    logits: NDArray[np.floating[Any]]
    slots: Sequence[Sequence[str]]
    listed: NDArray[np.bool_] | None = None
    """The rows that list their own answers, if there are any."""
    unfinished: Sequence[Sequence[str]] = ()
    """Of an expert that has just written its answers: each row's that its limit cut short."""

    @classmethod
    def of_lists(cls, rows: Sequence[Listed], vocabulary_size: int) -> Self:
        """Of rows that list their own answers, and give nothing to the vocabulary."""
        width = vocabulary_size + max(map(len, rows), default=0) + 1
        logits = np.full((len(rows), width), -np.inf, np.float32)
        for line, listed in zip(logits[:, vocabulary_size:], rows, strict=True):
            line[: len(listed)] = [max(log_prob, _LEAST_LOG_PROB) for _, log_prob in listed]
            if (unlisted := 1 - np.exp(line, dtype=np.float64).sum()) > _NEGLIGIBLE:
                line[-1] = np.log(unlisted)
        return cls(
            logits, [[text for text, _ in listed] for listed in rows], np.ones(len(rows), bool)
        )

    @classmethod
    def of_both(cls, listed: NDArray[np.bool_], lists: "Opinion", others: "Opinion") -> Self:
        """`lists` holds the rows that `listed` marks, and `others` the rest."""
        width = max(part.logits.shape[1] for part in (lists, others))
        logits = np.full((len(listed), width), -np.inf, np.float32)
        for rows, part in ((listed, lists), (~listed, others)):
            logits[rows, : part.logits.shape[1]] = part.logits
        slots = iter(others.slots), iter(lists.slots)
        return cls(logits, [next(slots[own]) for own in listed.tolist()], listed)

    def take(self, rows: NDArray[np.intp]) -> "Opinion":
        listed = None if self.listed is None else self.listed[rows]
        return Opinion(self.logits[rows], [self.slots[row] for row in rows.tolist()], listed)
