"""The percentile bootstrap by image, from which every interval in cvqa comes.

Questions on one image succeed and fail together, so resampling questions would give intervals that
are too narrow. `Bootstrap` keeps its resamples, so that any two statistics are paired. A statistic
is held as `Samples`: its value on the test rows, then on each resample. A difference is then a
subtraction, and a mean over runs is a mean.
"""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel

from cvqa.metrics.columns import Floats, number_groups, rounded, same_length

Samples = Floats
"""(1 + resamples,), with NaN where the statistic is undefined."""

_RESAMPLES, _SEED = 2000, 0
_BLOCK = 256


class Estimate(BaseModel):
    """A mean over runs, with its 95% interval if the test rows show two images or more."""

    value: float
    low: float | None
    high: float | None
    runs: list[float]

    @property
    def spread(self) -> float | None:
        return statistics.stdev(self.runs) if len(self.runs) > 1 else None


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


class Bootstrap:
    def __init__(self, images: ArrayLike, resamples: int = _RESAMPLES) -> None:
        self._images = np.unique(np.asarray(images, dtype=str))
        count = len(self._images)
        resamples = resamples if count > 1 else 0
        # How often each sample holds each image. Bytes, as there may be 100,000 images.
        self._times = np.ones((1 + resamples, count), np.uint8)
        random = np.random.default_rng(_SEED)
        for times in self._times[1:]:
            times[:] = np.bincount(random.integers(count, size=count), minlength=count)

    def totals(self, values: ArrayLike, images: ArrayLike) -> Floats:
        """Each sample's sum over rows: `values` (rows, ...) gives (samples, ...)."""
        values = np.asarray(values, dtype=np.float64)
        places = np.searchsorted(self._images, np.asarray(images, dtype=str))
        present, image_of = np.unique(places, return_inverse=True)
        by_image = np.zeros((len(present), *values.shape[1:]))
        np.add.at(by_image, image_of, values)
        starts = range(0, len(self._times), _BLOCK)
        return np.concatenate([self._times[at : at + _BLOCK, present] @ by_image for at in starts])

    def mean(self, values: ArrayLike, images: ArrayLike) -> Samples:
        """Each sample's mean of `values`, (rows,)."""
        return ratio(self.totals(values, images), self.totals(np.ones(np.shape(values)), images))


def ratio(totals: Floats, counts: Floats) -> Floats:
    """NaN where a resample drew none of the rows."""
    return totals / np.where(counts > 0, counts, np.nan)


def estimate(runs: Sequence[Samples]) -> Estimate | None:
    """The mean over runs, and its percentile interval. None if it is undefined."""
    mean = np.mean(runs, axis=0)
    if np.isnan(mean[0]):
        return None
    bounds = _bounds(mean)
    low, high = map(rounded, bounds) if bounds else (None, None)
    return Estimate(value=rounded(mean[0]), low=low, high=high, runs=[rounded(r[0]) for r in runs])


def estimate_difference(a: Sequence[Samples], b: Sequence[Samples]) -> Estimate | None:
    """a - b, paired by run and by resample."""
    return estimate([first - second for first, second in zip(a, b, strict=True)])


def mean_interval(values: ArrayLike, images: ArrayLike) -> Interval | None:
    """The mean of `values`, (rows,). None with fewer than two images."""
    same_length(values=np.asarray(values), images=np.asarray(images))
    means = Bootstrap(images).mean(values, images)
    return Interval(float(means[0]), *bounds) if (bounds := _bounds(means)) else None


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


def _bounds(samples: Samples) -> tuple[float, float] | None:
    """The middle 95% of the resamples that have a value."""
    if np.isnan(samples[0]) or np.isnan(samples[1:]).all():
        return None
    low, high = np.nanquantile(samples[1:], (0.025, 0.975))
    return float(low), float(high)
