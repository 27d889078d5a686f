"""Scores that also reward a near miss: ChartQA's relaxed accuracy, and DocVQA's ANLS.

Each class holds some answers, and scores all of them against one reference at once, because an
expert's whole vocabulary is scored for every training question.
"""

import math
from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein
from rapidfuzz.process import cdist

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
        self._written = np.array([len(answer.upper()) for answer in answers], int)

    def __call__(self, reference: str) -> Floats:
        text, longer = fold(reference), self._written.clip(min=max(len(reference.upper()), 1))
        [distances] = cdist([text], self._texts, scorer=Levenshtein.distance)
        similarity = 1 - distances / longer
        return np.where(similarity >= _LEAST_SIMILARITY, similarity, 0.0)


def relaxed_key(answer: str) -> str:
    return answer.strip().lower()


def _number(text: str) -> float:
    """NaN for what is no finite number, so that the words `nan` and `infinity` stay text."""
    try:
        number = float(text.rstrip("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan
