"""Accuracies that common answers cannot carry: on rare answers, by answer, and by question type.

The first two are means of the scores under some weights, so one bootstrap serves them all.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from statistics import fmean, harmonic_mean
from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cvqa.core.errors import CvqaError
from cvqa.metrics.columns import Floats, fractions, same_length
from cvqa.metrics.rules import OFFICIAL, ScoringRule

GROUPS = ("head", "middle", "tail")


def main_answer(references: Sequence[str], rule: ScoringRule = OFFICIAL) -> str:
    """The most frequent reference, as the rule's key. Of equals, the first by code point."""
    if not (votes := Counter(map(rule.key, references))):
        raise CvqaError("A question with no reference answers has no main answer.")
    return max(sorted(votes), key=votes.__getitem__)


def answer_counts(questions: Iterable[Sequence[str]], rule: ScoringRule = OFFICIAL) -> Counter[str]:
    """How many of these questions, each given by its references, have each main answer."""
    return Counter(main_answer(references, rule) for references in questions)


def group_members(
    counts: ArrayLike, head_above: int, tail_below: int
) -> dict[str, NDArray[np.bool_]]:
    """Which of `counts`, [N], are in each group. Both thresholds themselves are in the middle."""
    counts = np.asarray(counts)
    head, tail = counts > head_above, counts < tail_below
    return dict(zip(GROUPS, (head, ~head & ~tail, tail), strict=True))


def per_answer_weights(answers: Sequence[Hashable]) -> Floats:
    """1 / (rows with this row's answer), [N]: under these, every distinct answer counts once."""
    rows = Counter(answers)
    return np.array([1 / rows[answer] for answer in answers])


def weighted_accuracy(scores: ArrayLike, weights: ArrayLike) -> float | None:
    """sum w s / sum w, with both of shape [N]. None for an empty group, which did not score 0."""
    scores, weights = fractions("scores", scores), np.asarray(weights, dtype=np.float64)
    same_length(scores=scores, weights=weights)
    return float(weights @ scores / weights.sum()) if weights.any() else None


class MeanPerType(TypedDict):
    arithmetic: float | None
    harmonic: float | None
    normalized_arithmetic: float | None
    normalized_harmonic: float | None
    per_type: dict[str, float]
    normalized_per_type: dict[str, float]


def mean_per_type(
    types: Sequence[str], references: Sequence[str], scores: ArrayLike
) -> MeanPerType:
    """TDIUC's means (Kafle and Kanan, 2017), from each row's type, one reference and score; [N].

    A type's accuracy is the mean of its scores. Its normalised accuracy is the mean, over its
    distinct references, of the accuracy on each. A harmonic mean is 0 if any type's accuracy is.
    """
    checked = fractions("scores", scores)
    same_length(types=types, references=references, scores=checked)
    groups: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for kind, reference, score in zip(types, references, checked.tolist(), strict=True):
        groups[kind][reference].append(score)

    plain, normalized = {}, {}
    for kind in sorted(groups):
        by_answer = groups[kind].values()
        plain[kind] = fmean(score for answer_scores in by_answer for score in answer_scores)
        normalized[kind] = fmean(map(fmean, by_answer))
    return MeanPerType(
        arithmetic=fmean(plain.values()) if groups else None,
        harmonic=float(harmonic_mean(list(plain.values()))) if groups else None,
        normalized_arithmetic=fmean(normalized.values()) if groups else None,
        normalized_harmonic=float(harmonic_mean(list(normalized.values()))) if groups else None,
        per_type=plain,
        normalized_per_type=normalized,
    )
