"""The bootstrap interval of one statistic, in one call, and a test for far tails.

`images` names each row's image, [N], and whole images are resampled. Equal `images` and `seed` give
the same resamples in every function here. With fewer than two images there is no interval: None.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cvqa.core.errors import CvqaError
from cvqa.metrics.bootstrap import RESAMPLES, SEED, draw_images, percentile_bounds
from cvqa.metrics.columns import Indices, number_groups, same_length


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


def mean_interval(
    values: ArrayLike,
    images: ArrayLike,
    *,
    level: float = 0.95,
    resamples: int = RESAMPLES,
    seed: int = SEED,
) -> Interval | None:
    """The mean of `values`, [N], over questions."""
    values, image_of = np.asarray(values, dtype=np.float64), number_groups(images)
    same_length(values=values, images=image_of)
    totals, counts = np.bincount(image_of, values), np.bincount(image_of)
    if len(counts) < 2:
        return None
    draws = draw_images(len(counts), resamples, seed)
    means = [totals[drawn].sum() / counts[drawn].sum() for drawn in draws]
    return _interval(float(values.mean()), means, level)


def paired_interval(
    a: ArrayLike,
    b: ArrayLike,
    images: ArrayLike,
    *,
    level: float = 0.95,
    resamples: int = RESAMPLES,
    seed: int = SEED,
) -> Interval | None:
    """The mean of a - b, for two methods' values, each [N], on the same questions."""
    a, b = np.asarray(a, dtype=np.float64), np.asarray(b, dtype=np.float64)
    same_length(a=a, b=b)
    return mean_interval(a - b, images, level=level, resamples=resamples, seed=seed)


def statistic_interval(
    statistic: Callable[[Indices], float | None],
    images: ArrayLike,
    *,
    level: float = 0.95,
    resamples: int = RESAMPLES,
    seed: int = SEED,
) -> Interval | None:
    """Any statistic, given as a function of row indices, in which rows repeat.

    For example `lambda rows: brier_score(confidence[rows], score[rows])`. Return the difference
    between two methods for a paired interval. Resamples that give None or NaN are left out.
    """
    image_of = number_groups(images)
    rows, count = np.arange(len(image_of)), int(image_of.max(initial=-1)) + 1
    if count < 2 or (estimate := statistic(rows)) is None:
        return None
    resampled = (
        statistic(rows.repeat(np.bincount(drawn, minlength=count)[image_of]))
        for drawn in draw_images(count, resamples, seed)
    )
    return _interval(float(estimate), [value for value in resampled if value is not None], level)


def standard_score(values: ArrayLike, images: ArrayLike, least_variance: float = 0) -> float:
    """How many standard errors the sum of paired differences, [N], lies above 0.

    sum(t) / sqrt(sum(t ** 2)), where t is each image's total: McNemar's test, for clusters. It
    exceeds z just when the one-sided score interval at z lies above 0. Resampling cannot serve at
    levels such as 99.9%, as a few images that happen to agree give it an interval of no width.
    """
    values, image_of = np.asarray(values, dtype=np.float64), number_groups(images)
    same_length(values=values, images=image_of)
    totals = np.bincount(image_of, values).round(12)  # Or rounding errors could count as evidence.
    variance = max(float(totals @ totals), least_variance)
    return float(totals.sum() / np.sqrt(variance)) if variance else 0.0


def _interval(estimate: float, resampled: list[float], level: float) -> Interval | None:
    if not 0 < level < 1:
        raise CvqaError(f"An interval's level must be between 0 and 1, not {level}.")
    bounds = percentile_bounds(resampled, ((1 - level) / 2, (1 + level) / 2))
    return Interval(estimate, *bounds) if bounds and not np.isnan(estimate) else None
