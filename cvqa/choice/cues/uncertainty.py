"""How well an option's cues agree with the image, and how much their wording matters (Eq. 1)."""

from collections.abc import Sequence
from statistics import fmean, pvariance
from typing import NamedTuple


class Reliability(NamedTuple):
    agreement: float
    variance: float
    uncertainty: float


WITHOUT_CUES = Reliability(0.0, 1.0, 1.0)
"""As uncertain as can be, so that an option without cues is asked for again."""


def reliability(
    positive: Sequence[float], negative: Sequence[float], positive_weight: float
) -> Reliability:
    """From the cosines between the image and every wording of each side's cues.

    With s = (1 + cos) / 2, agreement = w mean(s+) + (1 - w) mean(1 - s-). The variance is the
    mean of the two sides' population variances, and uncertainty = variance / (1 + agreement).
    If one side has no cues, the other counts alone.
    """
    if not (sides := [side for side in (positive, negative) if side]):
        return WITHOUT_CUES
    weight = positive_weight if len(sides) == 2 else float(bool(positive))
    support = (1 + fmean(positive or [0])) / 2
    absence = (1 - fmean(negative or [0])) / 2
    agreement = weight * support + (1 - weight) * absence
    variance = fmean(pvariance(side) for side in sides)
    return Reliability(agreement, variance, variance / (1 + agreement))
