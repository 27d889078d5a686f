"""The percentile bootstrap by image, from which every interval in cvqa comes.

Questions on one image succeed and fail together, so resampling questions would give intervals that
are too narrow. `Bootstrap` keeps its resamples, so that any two statistics are paired. A statistic
is held as `Samples`: its value on the test rows, then on each resample. A difference is then a
subtraction, and a mean over runs is a mean.
"""

import statistics
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel

from cvqa.metrics.columns import Floats, Indices, rounded

Samples = Floats
"""(1 + resamples,), with NaN where the statistic is undefined."""

RESAMPLES, SEED = 2000, 0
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


def draw_images(count: int, resamples: int, seed: int) -> Iterator[Indices]:
    """Each resample's images, [count], drawn with replacement from those numbered below `count`."""
    random = np.random.default_rng(seed)
    for start in range(0, resamples, _BLOCK):  # A call costs more than a few hundred draws.
        yield from random.integers(
            count, size=(min(_BLOCK, resamples - start), count), dtype=np.intp
        )


def percentile_bounds(
    resampled: ArrayLike, quantiles: tuple[float, float] = (0.025, 0.975)
) -> tuple[float, float] | None:
    """Of the values that are not NaN. None if there are none."""
    if np.isnan(values := np.asarray(resampled, dtype=np.float64)).all():
        return None
    low, high = np.nanquantile(values, quantiles)
    return float(low), float(high)


class Bootstrap:
    def __init__(self, images: ArrayLike, resamples: int = RESAMPLES) -> None:
        self._images = np.unique(np.asarray(images, dtype=str))
        count = len(self._images)
        resamples = resamples if count > 1 else 0
        # How often each sample holds each image. Bytes, as there may be 100,000 images.
        self._times = np.ones((1 + resamples, count), np.uint8)
        for place, drawn in enumerate(draw_images(count, resamples, SEED), start=1):
            self._times[place] = np.bincount(drawn, minlength=count)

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
    bounds = percentile_bounds(mean[1:])
    low, high = map(rounded, bounds) if bounds else (None, None)
    return Estimate(value=rounded(mean[0]), low=low, high=high, runs=[rounded(r[0]) for r in runs])


def estimate_difference(a: Sequence[Samples], b: Sequence[Samples]) -> Estimate | None:
    """a - b, paired by run and by resample."""
    return estimate([first - second for first, second in zip(a, b, strict=True)])
