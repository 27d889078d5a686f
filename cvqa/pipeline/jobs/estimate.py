"""What the long stages will cost, from counts of rows and from rates measured a moment before."""

import shutil
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from cvqa.core.errors import CvqaError
from cvqa.core.units import show_bytes, show_seconds
from cvqa.experts.params import ExpertParams, TableParams
from cvqa.storage.store import store_path

# A training step takes about as long as this many forward passes.
_TRAINING_PASSES = 2.5
# A question's feature, its pooled image and its embedding are about as wide, and float16.
_FEATURE_BYTES_PER_WIDTH = 6
_CELL_ROW_BYTES = 30


@dataclass(frozen=True)
class Rates:
    """Seconds and bytes for one image or question."""

    image_seconds: float
    question_seconds: float
    top_seconds: float
    image_bytes: float
    question_bytes: float
    width: int
    device: str = ""
    """What they were measured on, in words."""


@dataclass(frozen=True)
class TaskSize:
    train: int
    held_out: int
    answers: int
    """At least as many as its expert's vocabulary will hold."""

    @classmethod
    def of(cls, rows: pa.Table) -> Self:
        train = rows.filter(pc.field("split") == "train")
        answers = pc.count_distinct(pc.list_flatten(train["answers"])).as_py()
        return cls(len(train), len(rows) - len(train), answers)


@dataclass(frozen=True)
class Forecast:
    seconds: float
    state_bytes: float
    """Of the trunk's states, which only the store holds."""
    table_bytes: float
    """Of tables, which the store, the workspace and DVC's cache each hold."""

    def describe(self, workers: int = 1) -> str:
        where = f" on {workers} workers" if workers > 1 else ""
        return (
            f"Estimate: {show_seconds(self.seconds / workers)}{where}, "
            f"{show_bytes(self.state_bytes + self.table_bytes)} in the store and "
            f"{show_bytes(2 * self.table_bytes)} in the project."
        )

    def check_disk(self) -> None:
        places = {
            store_path(): self.state_bytes + self.table_bytes,
            Path.cwd(): 2 * self.table_bytes,
        }
        store_path().mkdir(parents=True, exist_ok=True)
        by_disk: Counter[int] = Counter()
        for place, size in places.items():
            by_disk[place.stat().st_dev] += round(size)
        for place in places:
            needed, free = by_disk[place.stat().st_dev], shutil.disk_usage(place).free
            if needed > free:
                raise CvqaError(
                    f"this run needs about {show_bytes(needed)} on the disk of {place}, which has "
                    f"{show_bytes(free)} free. Free some (see `cvqa cache`), point CVQA_CACHE at a "
                    "larger disk, or set tables.top_logits. compute.check_disk: false skips this."
                )


def estimate_features(rates: Rates, images: int, questions: int) -> Forecast:
    return Forecast(
        images * rates.image_seconds + questions * rates.question_seconds,
        images * rates.image_bytes + questions * rates.question_bytes,
        questions * rates.width * _FEATURE_BYTES_PER_WIDTH,
    )


def estimate_stream(
    features: Forecast,
    rates: Rates,
    sizes: Mapping[str, TaskSize],
    new: Collection[str],
    cells: Collection[tuple[str, str]],
    experts: Mapping[str, ExpertParams],
    tables: TableParams,
) -> Forecast:
    """`features`, then the `new` tasks' experts for all their epochs, and `cells`."""
    passes = sum(experts[name].epochs * _TRAINING_PASSES * sizes[name].train for name in new)
    cell_bytes = 0
    for answering, task in cells:
        expert = experts[answering]
        size, columns = sizes[task], min(sizes[answering].answers, expert.max_answers)
        logit_bytes = 6 * min(tables.top_logits, columns) if tables.top_logits else 2 * columns
        rows = size.held_out + min(size.train, tables.train_rows or size.train)
        passes += rows * bool(expert.epochs)
        cell_bytes += rows * _CELL_ROW_BYTES + size.held_out * logit_bytes
    seconds = features.seconds + passes * rates.top_seconds
    return Forecast(seconds, features.state_bytes, features.table_bytes + cell_bytes)
