"""Scores that also reward a near miss: ChartQA's relaxed accuracy, and DocVQA's ANLS.

Each class holds some answers, and scores all of them against one reference at once, because an
expert's whole vocabulary is scored for every training question.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from cvqa.metrics.columns import Floats
from cvqa.metrics.spelling import fold

_TOLERANCE = 0.05
_LEAST_SIMILARITY = 0.5


class RelaxedMatch:
    """1 if |answer - reference| / |reference| <= 0.05, where `12%` is 0.12. Masry et al., 2022.

    Text, and a reference of 0, must match but for case.
    """

    def __init__(self, answers: Sequence[str]) -> None:
        self._texts = [relaxed_key(answer) for answer in answers]
        self._numbers = np.array([_number(text) for text in self._texts], float)

    def __call__(self, reference: str) -> Floats:
        text = relaxed_key(reference)
        if math.isnan(number := _number(text)) or not number:
            return np.array([text == own for own in self._texts], float)
        with np.errstate(over="ignore"):
            return (abs(self._numbers - number) / abs(number) <= _TOLERANCE).astype(float)


class EditSimilarity:
    """1 - edit distance / the longer length, or 0 if that is under 0.5. Biten et al., 2019.

    The distance ignores case and repeated spaces. As in lmms-eval, the lengths do not.
    """

    def __init__(self, answers: Sequence[str]) -> None:
        self._texts = [fold(answer) for answer in answers]
        self._sizes = np.array([len(text) for text in self._texts], int)
        self._written = np.array([len(answer.upper()) for answer in answers], int)

    def __call__(self, reference: str) -> Floats:
        text, longer = fold(reference), self._written.clip(min=max(len(reference.upper()), 1))
        # The difference in length is a lower bound on the distance, and rules most answers out.
        distances = abs(self._sizes - len(text))
        near = np.flatnonzero(1 - distances / longer >= _LEAST_SIMILARITY)
        distances[near] = edit_distances(text, [self._texts[place] for place in near.tolist()])
        similarity = 1 - distances / longer
        return np.where(similarity >= _LEAST_SIMILARITY, similarity, 0.0)


def relaxed_key(answer: str) -> str:
    return answer.strip().lower()


def edit_distances(text: str, others: Sequence[str]) -> NDArray[np.int32]:
    """Levenshtein's distance from `text` to each of `others`, [N]."""
    sizes = np.array([len(other) for other in others], int)
    width = sizes.max(initial=1)
    letters = np.array(others, f"U{width}").view(np.uint32).reshape(-1, width).T.copy()
    # The usual table, a line at a time, with j subtracted from its entry j. An insertion then adds
    # nothing, so all of a line's insertions are one running minimum.
    line = np.zeros((width + 1, len(others)), np.int32)
    for done, letter in enumerate(text, 1):
        line[1:] = np.minimum(line[1:] + 1, line[:-1] - (letters == ord(letter)))
        line[0] = done
        np.minimum.accumulate(line, axis=0, out=line)
    return (line[sizes, np.arange(len(others))] + sizes).astype(np.int32)


def _number(text: str) -> float:
    """NaN for what is no finite number, so that the words `nan` and `infinity` stay text."""
    try:
        number = float(text.rstrip("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan
