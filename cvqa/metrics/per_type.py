"""TDIUC's mean-per-type accuracies (Kafle and Kanan, 2017), which common answers cannot carry."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, harmonic_mean
from typing import TypedDict

from numpy.typing import ArrayLike

from cvqa.metrics.columns import fractions, same_length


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
    """Means over question types, from each row's type, single reference answer and score; [N].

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
