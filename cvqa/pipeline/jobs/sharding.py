"""Running the backbone over tables of questions, in jobs whose results the store keeps."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from cvqa.core.batching import chunks
from cvqa.pipeline.jobs.work import Work
from cvqa.pipeline.jobs.workers import Workers
from cvqa.storage.store import StoreEntry

Shard = tuple[list[Any], ...]
"""Some questions, as a list for each column. The first is their images."""

# Decoding starts afresh with each job, while the device waits. So many images make larger jobs.
_LEAST_IMAGES_IN_A_JOB, _MOST_IMAGE_JOBS = 256, 32


class ShardedWork(Work, ABC):
    columns: ClassVar[tuple[str, ...]]
    """Those that decide a question's row in the result, in the order of a `Shard`.

    A table may lack the last of them.
    """

    @abstractmethod
    def split(self, rows: pa.Table) -> Sequence[Sequence[int]]:
        """The places of each shard's rows."""

    @abstractmethod
    def entry(self, rows: object) -> StoreEntry: ...

    @abstractmethod
    def describe(self, shard: Shard) -> pa.Table: ...

    def missing_images(self, shards: Sequence[Shard]) -> list[str]:
        return self.bench.cache.missing_images([image for shard in shards for image in shard[0]])

    def fill_images(self, images: Sequence[str]) -> None:
        self.bench.cache.fill_images(images, "features")

    def fill_shard(self, shard: Shard) -> None:
        self.shard_table(shard)

    def shard_table(self, shard: Shard) -> pa.Table:
        return self.entry(shard).table(lambda: self.describe(shard))


def describe_tables(
    tables: Sequence[pa.Table],
    work: ShardedWork,
    workers: Workers,
    announce: Callable[[list[str], list[Shard]], None],
) -> Iterator[pa.Table]:
    """The result for each table, row for row.

    If there is work to do, `announce` is first given the images and shards that the store lacks.
    """
    places = list(map(work.split, tables))
    shards = [_cut(rows, work.columns, parts) for rows, parts in zip(tables, places, strict=True)]
    if missing := [shard for own in shards for shard in own if not work.entry(shard).has_table()]:
        [unseen] = workers.run(work.missing_images, [(missing,)], "Looking for images", "job")
        announce(unseen, missing)
        # Images go first, since shards that share one would each encode it.
        size = max(_LEAST_IMAGES_IN_A_JOB, math.ceil(len(unseen) / _MOST_IMAGE_JOBS))
        image_jobs = [(part,) for part in chunks(unseen, size)]
        workers.run(work.fill_images, image_jobs, "Images", "shard")
        workers.run(work.fill_shard, [(shard,) for shard in missing], "Questions", "shard")
    for own, parts in zip(shards, places, strict=True):
        yield pa.concat_tables(map(work.shard_table, own)).take(np.argsort(np.concatenate(parts)))


def _cut(rows: pa.Table, columns: Sequence[str], parts: Sequence[Sequence[int]]) -> list[Shard]:
    listed = [rows[column].to_pylist() for column in columns if column in rows.column_names]
    return [tuple([values[row] for row in part] for values in listed) for part in parts]
