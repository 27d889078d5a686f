"""Choose a confidence threshold whose error rate is bounded, with a finite-sample guarantee.

This is Learn then Test with a test by betting, in which the image is the independent unit.
docs/abstention.md has the argument.
"""

import math
from collections.abc import Iterator
from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import Field
from pydantic.dataclasses import dataclass

from cvqa.core.errors import CvqaError
from cvqa.metrics.columns import Floats, confidence_and_score, number_groups, same_length

_LARGEST_STAKE = 0.9  # The share of its wealth that the boldest bet loses on an all-wrong image.
# Trying every threshold takes time in proportion to images times rows, so past this many images
# only some of the pilot's confidences are tried.
_EXHAUSTIVE_IMAGES, _GRID_SIZE = 1000, 200


@dataclass(frozen=True)
class Threshold:
    """Answer when confidence >= `value`. If none could be certified, `reason` says why."""

    value: Annotated[float, Field(ge=0, le=1)] | None
    rows: int
    images: int
    reason: str | None = None


def choose_threshold(
    confidence: ArrayLike, score: ArrayLike, images: ArrayLike, risk: float, delta: float
) -> Threshold:
    """The lowest threshold that held-out rows, [N], certify to have at most this risk.

    Draw a new image, then one of its questions. A threshold's risk is the expected 1 - score of
    that question, given that it is answered. If the held-out images are independent draws that the
    model was not fitted on, the chance of returning a threshold of greater risk is at most `delta`.

    Only the order of the confidences matters, and equal ones are answered or withheld together.
    """
    for name, value in (("risk", risk), ("delta", delta)):
        if not 0 < value < 1:
            raise CvqaError(f"The abstention {name} must be above 0 and below 1, not {value}.")
    confidence, score = confidence_and_score(confidence, score)
    image_of = number_groups(images)
    same_length(confidence=confidence, images=image_of)
    rows, count = len(score), int(image_of.max(initial=-1)) + 1
    promise = f"an error rate of at most {100 * risk:g}% with {100 * (1 - delta):g}% certainty"

    needed = images_needed(risk, delta)
    if count < needed:
        reason = (
            f"Too few held-out rows to certify {promise}: there are {rows} on {count} images, "
            f"and it takes at least {needed} images even if every answer is right."
        )
        return Threshold(None, rows, count, reason)

    # The first few images of a fixed shuffle are a pilot: they say which thresholds to test, and
    # for that reason are not bet on.
    turn = np.random.default_rng(0).permutation(count)[image_of]
    pilot = turn < _pilot_size(count)
    share = 1 / np.bincount(turn)[turn]
    starts = _starts(confidence[pilot], share[pilot], needed / count, confidence.min())
    candidates = confidence
    if count > _EXHAUSTIVE_IMAGES:
        grid = np.quantile(confidence[pilot], np.linspace(0, 1, _GRID_SIZE), method="inverted_cdf")
        candidates = np.concatenate([grid, starts, [confidence.min()]])
    thresholds = np.unique(candidates)[::-1]

    gain = share * (risk - (1 - score))
    by_image = np.split(np.argsort(turn, kind="stable"), np.bincount(turn).cumsum()[:-1])
    gains = (gain[own] @ (confidence[own, None] >= thresholds) for own in by_image)
    levels = delta * np.arange(1, len(starts) + 1) / len(starts)
    lowest = _lowest_certified(thresholds, starts, _win_by_betting(gains, count, risk, levels))
    if lowest is None:
        reason = (
            f"The {rows} held-out rows on {count} images do not certify {promise}: too few "
            "confident answers are right. Accept more risk, or hold out more images."
        )
        return Threshold(None, rows, count, reason)
    return Threshold(lowest, rows, count)


def images_needed(risk: float, delta: float) -> int:
    """With fewer held-out images than this, not even a model that is always right is certified."""
    tested = math.ceil(-math.log(delta) / math.log1p(_LARGEST_STAKE * risk / (1 - risk)))
    count = tested
    while count - _pilot_size(count) < tested:
        count += 1
    return count


def _pilot_size(images: int) -> int:
    return max(math.ceil(math.sqrt(images / 2)), images // 20)


def _starts(confidence: Floats, share: Floats, least_coverage: float, lowest: float) -> Floats:
    """Two thresholds to start from: one with room for a few errors, and one that answers more.

    Starting from the top would fail at once, as a handful of answers can certify nothing.
    """
    coverage = 2 * least_coverage
    if coverage >= 1:
        return np.array([lowest])
    withheld = [1 - coverage, 1 - math.sqrt(coverage)]
    return np.quantile(confidence, withheld, weights=share, method="inverted_cdf")


def _win_by_betting(
    gains: Iterator[Floats], images: int, risk: float, levels: Floats
) -> NDArray[np.bool_]:
    """Whether a gambler who starts with each level reaches 1; [levels, thresholds].

    `gains` has, image by image, the sum of (risk - loss) / questions over the questions that each
    threshold answers. Where a threshold is too risky its mean gain is at most 0, so any way of
    betting on the next image wins with a chance of at most the level (Ville's inequality). The
    size of the bets therefore only affects power.
    """
    pilot = _pilot_size(images)
    squares = risk * (1 - risk) / 2 + sum(next(gains) ** 2 for _ in range(pilot))
    shortfall = -np.log(levels)[:, None]  # The log of the factor by which wealth must still grow.
    for seen, gain in enumerate(gains, start=pilot):
        # The constant bet that would close the shortfall from the smallest edge in the images left.
        variance_left = squares * ((images - seen) / (seen + 1))
        bet = np.sqrt(2 * np.maximum(shortfall, 0) / variance_left)
        shortfall = shortfall - np.log1p(np.minimum(bet, _LARGEST_STAKE / (1 - risk)) * gain)
        squares = squares + gain**2
    # Sharing delta needs nested tests: a win at one level must imply a win at every higher one.
    return np.logical_and.accumulate((shortfall <= 0)[::-1])[::-1]


def _lowest_certified(thresholds: Floats, starts: Floats, wins: NDArray[np.bool_]) -> float | None:
    """Test downwards. Each start adds a part of delta; a win keeps them, a loss spends them."""
    lowest, parts = None, 0
    for index, added in enumerate((thresholds[:, None] == starts).sum(axis=1).tolist()):
        parts += added
        if parts and wins[parts - 1, index]:
            lowest = float(thresholds[index])
        else:
            parts = 0
    return lowest
