"""Selective prediction, after Whitehead et al., "Reliable Visual Question Answering" (2022).

`confidence` and `score` have shape [N], and lie between 0 and 1. A question is answered when its
confidence is at least the threshold; a threshold of None answers nothing. Coverage is the share
answered, and risk is the mean of 1 - score over those. No result depends on the order of rows.
"""

import numpy as np
from numpy.typing import ArrayLike

from cvqa.metrics.columns import Floats, Indices, confidence_and_score

_ROUNDING = 1e-9  # So that sums of tenths compare as they do on paper.


def risk_coverage(confidence: ArrayLike, score: ArrayLike) -> tuple[Floats, Floats]:
    """Coverage k / N and the risk of the k most confident rows, for k = 1..N; each [N].

    Rows of equal confidence share their mean score, which averages over their possible orders.
    """
    confidence, score = confidence_and_score(confidence, score)
    _, counts, losses = _by_threshold(confidence, 1 - score)
    answered = np.arange(1, len(score) + 1, dtype=np.float64)
    return answered / len(score), np.repeat(losses / counts, counts).cumsum() / answered


def risk_coverage_area(confidence: ArrayLike, score: ArrayLike) -> float | None:
    """The trapezoid area under risk against coverage, from coverage 1 / N to 1."""
    coverage, risk = risk_coverage(confidence, score)
    return float(np.trapezoid(risk, coverage)) if len(risk) > 1 else None


def coverage_at_risk(confidence: ArrayLike, score: ArrayLike, risk: float) -> float | None:
    """The largest coverage that some threshold reaches with at most this risk, or else 0."""
    confidence, score = confidence_and_score(confidence, score)
    if not len(score):
        return None
    _, counts, losses = _by_threshold(confidence, 1 - score)
    answered = counts.cumsum()
    within = losses.cumsum() / answered <= risk + _ROUNDING
    return float(answered[within].max(initial=0) / len(score))


def effective_reliability(
    confidence: ArrayLike, score: ArrayLike, threshold: float | None, cost: float
) -> float | None:
    """The mean over all rows of: the score, or -cost if that is 0, when answered; else 0."""
    confidence, score = confidence_and_score(confidence, score)
    if not len(score):
        return None
    if threshold is None:
        return 0.0
    return float(_reward(score, cost)[confidence >= threshold].sum() / len(score))


def best_reliability_threshold(
    confidence: ArrayLike, score: ArrayLike, cost: float
) -> float | None:
    """The lowest threshold of greatest effective reliability; None if answering nothing is best."""
    confidence, score = confidence_and_score(confidence, score)
    thresholds, _, rewards = _by_threshold(confidence, _reward(score, cost))
    totals = rewards.cumsum()
    best = thresholds[totals >= totals.max(initial=0) - _ROUNDING]
    return float(best[-1]) if len(best) else None


def _reward(score: Floats, cost: float) -> Floats:
    return np.where(score > 0, score, -cost)


def _by_threshold(confidence: Floats, values: Floats) -> tuple[Floats, Indices, Floats]:
    """The distinct confidences in falling order, with the count and sum of `values` at each."""
    negated, group, counts = np.unique(-confidence, return_inverse=True, return_counts=True)
    return -negated, counts, np.bincount(group, values).astype(np.float64)
