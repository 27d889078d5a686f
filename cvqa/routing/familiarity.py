"""Whether an input is like those of a task, at a chosen rate of false alarms.

A task keeps a Gaussian for its pooled images, and one for its embedded questions. An input is
unfamiliar to it if either is further out than its held-out rows were. docs/familiarity.md has the
argument.
"""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, PlainSerializer, PlainValidator

from cvqa.routing.tables import Floats, TaskTables
from cvqa.storage import kinds
from cvqa.storage.files import array_from_text, array_to_text
from cvqa.storage.fingerprint import package_digest

Array = Annotated[Floats, PlainValidator(array_from_text), PlainSerializer(array_to_text)]

_AXES, _FOLDS, _MOST_IMAGES = 32, 4, 2000
_LEAST_VARIANCE = 1e-8
_RATES = np.arange(1, 501) / 1000
# A squared distance that is always allowed. For images it covers rounding. For questions it covers
# rewording, which a task of three templates would otherwise never have seen.
_LEEWAY = {"image": 1e-5, "question": 0.3}


class Gaussian(BaseModel):
    """Of vectors scaled to length 1: its main axes, and one variance for all other directions."""

    model_config = ConfigDict(frozen=True)

    mean: Array
    axes: Array
    """(axes, width)"""
    variances: Array
    rest: float

    @classmethod
    def fit(cls, vectors: Floats) -> Self:
        """The covariance is shrunk as by Ledoit and Wolf, since images are fewer than its width."""
        # Imported here so that a saved model does not wait for scikit-learn.
        from scipy.linalg import eigh
        from sklearn.covariance import ledoit_wolf_shrinkage

        points = unit(vectors)
        centred, (rows, width) = points - points.mean(0), points.shape
        covariance, count = centred.T @ centred / rows, min(_AXES, rows, width // 2)
        variances, axes = eigh(covariance, subset_by_index=(width - count, width - 1))
        share = ledoit_wolf_shrinkage(centred, assume_centered=True) if rows > 1 else 0.0
        floor = share * covariance.trace() / width + _LEAST_VARIANCE
        others = max(covariance.trace() - variances.sum(), 0) / (width - count)
        return cls(
            mean=points.mean(0),
            axes=axes.T,
            variances=(1 - share) * variances.clip(0) + floor,
            rest=(1 - share) * others + floor,
        )

    def distance(self, vectors: Floats) -> Floats:
        """The squared Mahalanobis distance of each, (rows,)."""
        centred = unit(vectors) - self.mean
        along = centred @ self.axes.T
        across = centred - along @ self.axes
        return (along**2 / self.variances).sum(1) + (across**2).sum(1) / self.rest


class Region(BaseModel):
    """Where a task's images lie, or its questions."""

    gaussian: Gaussian
    limits: Array
    """The distance that a share of new rows exceeds, for each share from 0.001 to 0.5."""
    estimated: int
    """How many of the first limits come from cross-validation, for want of held-out images."""

    @classmethod
    def fit(cls, part: str, vectors: Floats, images: NDArray[np.intp], taught: Floats) -> Self:
        """`images` numbers each row's image, and `taught` marks the training rows."""
        gaussian = Gaussian.fit(vectors[taught > 0])
        held_out = gaussian.distance(vectors[taught == 0])
        limits = _conformal_limits(held_out, images[taught == 0], np.inf)
        if (lacking := np.isinf(limits)).any():
            crossed = _cross_validated(vectors, images)
            limits[lacking] = _conformal_limits(crossed, images, crossed.max())[lacking]
            # Where the two kinds meet, a lower rate must not get a tighter limit.
            limits = np.maximum.accumulate(limits[::-1])[::-1]
        limits = np.maximum(limits, _LEEWAY[part] / gaussian.rest)
        # The margin keeps a row that equals a held-out one inside, however either was rounded.
        return cls(gaussian=gaussian, limits=1.001 * limits, estimated=int(lacking.sum()))


class Familiarity(BaseModel):
    """One task's summary. Its regions share the rate of false alarms equally."""

    regions: dict[str, Region]
    """Of `image`, and of `question` if the model embeds questions."""
    images: int
    """That were held out to set the limits."""

    def holds(self, part: str, vectors: Floats, false_alarms: float) -> NDArray[np.bool_]:
        region = self.regions[part]
        return region.gaussian.distance(vectors) <= region.limits[self._level(false_alarms)]

    def is_estimate(self, false_alarms: float) -> bool:
        return any(self._level(false_alarms) < own.estimated for own in self.regions.values())

    def _level(self, false_alarms: float) -> int:
        return int(np.searchsorted(_RATES, false_alarms / len(self.regions) + 1e-9)) - 1


def compared_parts(router_inputs: Sequence[str]) -> list[str]:
    """A model embeds questions only if its router reads them."""
    return ["image", "question"] if "question" in router_inputs else ["image"]


def summarize_task(task: TaskTables, parts: Sequence[str], held_out: Sequence[str]) -> Familiarity:
    """From its training rows, with limits from its rows of the splits `held_out`."""
    chosen = []
    for rows in (task.rows("train"), task.rows(*held_out)):
        # Images are named by their hashes, so the first are a random sample.
        numbers = np.unique(task.column("image", rows), return_inverse=True)[1]
        chosen.append(rows[numbers < _MOST_IMAGES])
    rows, taught = np.concatenate(chosen), np.repeat([1.0, 0.0], list(map(len, chosen)))
    images = np.unique(task.column("image", rows), return_inverse=True)[1]
    firsts = np.unique(np.stack([images, taught]), axis=1, return_index=True)[1]
    regions = {}
    for part in parts:
        kept = firsts if part == "image" else np.arange(len(rows))
        regions[part] = _stored_region(
            part, task.inputs([part], rows[kept]), images[kept], taught[kept]
        )
    return Familiarity(regions=regions, images=int((taught[firsts] == 0).sum()))


def _stored_region(part: str, *arrays: NDArray[Any]) -> Region:
    """A region does not depend on the router, so trying another need not fit it again."""
    hashes = [hashlib.sha256(array.tobytes()).hexdigest() for array in arrays]
    entry = kinds.REGIONS.entry(package_digest(), part, hashes)
    found = entry.table(lambda: pa.table({"json": [Region.fit(part, *arrays).model_dump_json()]}))
    return Region.model_validate_json(found["json"][0].as_py())


def recognise(
    summaries: Sequence[Familiarity | None], vectors: Mapping[str, Floats], false_alarms: float
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Whether each task knows each row's image, and whether it knows the whole row; (rows, tasks).

    A task that has no summary knows nothing.
    """
    images, wholes = np.zeros((2, len(vectors["image"]), len(summaries)), bool)
    for place, own in enumerate(summaries):
        if own:
            held = {part: own.holds(part, vectors[part], false_alarms) for part in own.regions}
            images[:, place], wholes[:, place] = held["image"], np.all([*held.values()], axis=0)
    return images, wholes


def unit(vectors: Floats) -> Floats:
    vectors = np.asarray(vectors, np.float64)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)


def _conformal_limits(distances: Floats, images: NDArray[np.intp], beyond: float) -> Floats:
    """Each image has the same weight, as has one more, at `beyond`, which stands for a new one."""
    weights = np.append(1 / np.bincount(images)[images], 1)
    points = np.append(distances, beyond)
    return np.quantile(points, 1 - _RATES - 1e-9, weights=weights, method="inverted_cdf")


def _cross_validated(vectors: Floats, images: NDArray[np.intp]) -> Floats:
    """Each row's distance under a Gaussian that did not see its image."""
    distances, folds = np.zeros(len(vectors)), images % _FOLDS
    for fold in np.unique(folds):
        if not (inside := folds == fold).all():
            distances[inside] = Gaussian.fit(vectors[~inside]).distance(vectors[inside])
    return distances
