"""How well confidence matches the soft VQA score. Both have shape [N], and lie between 0 and 1."""

from typing import TypedDict

import numpy as np
from numpy.typing import ArrayLike

from cvqa.core.errors import CvqaError
from cvqa.metrics.columns import Floats, Indices, confidence_and_score

_SIMULATIONS = 400


class ReliabilityBin(TypedDict):
    lower: float
    upper: float
    count: int
    confidence: float | None
    score: float | None


def expected_calibration_error(
    confidence: ArrayLike, score: ArrayLike, bins: int = 10
) -> float | None:
    """sum_b (n_b / N) |mean score in b - mean confidence in b|, over bins of equal width.

    Bins are open below and closed above; a confidence of 0 falls in the first.
    """
    confidence, score = confidence_and_score(confidence, score)
    return _binned_gap(_bin_of(confidence, bins), score - confidence) if len(score) else None


def reliability_bins(
    confidence: ArrayLike, score: ArrayLike, bins: int = 10
) -> list[ReliabilityBin]:
    """Every bin's edges, count, and mean confidence and score, which are None if it is empty."""
    confidence, score = confidence_and_score(confidence, score)
    bin_of = _bin_of(confidence, bins)
    members = (bin_of == number for number in range(bins))
    return [
        ReliabilityBin(
            lower=number / bins,
            upper=(number + 1) / bins,
            count=int(rows.sum()),
            confidence=float(confidence[rows].mean()) if rows.any() else None,
            score=float(score[rows].mean()) if rows.any() else None,
        )
        for number, rows in enumerate(members)
    ]


def brier_score(confidence: ArrayLike, score: ArrayLike) -> float | None:
    """mean (confidence - score)^2, which is least when confidence is the expected score."""
    confidence, score = confidence_and_score(confidence, score)
    return float(np.mean((confidence - score) ** 2)) if len(score) else None


def ece_if_calibrated(
    confidence: ArrayLike, score: ArrayLike, bins: int = 10, seed: int = 0
) -> float | None:
    """The mean ECE, from sampling noise alone, of a calibrated model with these confidences.

    Scores are simulated as c + sqrt(rho) (Bernoulli(c) - c), with mean c and variance
    rho c (1 - c). Plain coin flips (rho = 1) vary more than soft scores do, which would raise this
    floor and flatter the model. So rho is measured: sum (s - m)^2 / sum m (1 - m), where m is the
    mean score of a row's bin. It is exactly 1 when every score is 0 or 1.
    """
    confidence, score = confidence_and_score(confidence, score)
    if not len(score):
        return None
    bin_of = _bin_of(confidence, bins)
    size = np.bincount(bin_of)[bin_of]
    mean = np.bincount(bin_of, score)[bin_of] / size
    coin_variance = np.sum(mean * (1 - mean), where=size > 1)  # A lone row shows no spread.
    rho = np.sum((score - mean) ** 2) / coin_variance if coin_variance > 0 else 1.0
    random = np.random.default_rng(seed)
    coin_errors = [
        _binned_gap(bin_of, (random.random(len(score)) < confidence) - confidence)
        for _ in range(_SIMULATIONS)
    ]
    return float(np.sqrt(rho) * np.mean(coin_errors))


def _bin_of(confidence: Floats, bins: int) -> Indices:
    if bins < 1:
        raise CvqaError(f"bins must be 1 or more, not {bins}.")
    return np.searchsorted(np.arange(1, bins) / bins, confidence, side="left")


def _binned_gap(bin_of: Indices, gap: Floats) -> float:
    return float(np.abs(np.bincount(bin_of, gap)).sum() / len(gap))
