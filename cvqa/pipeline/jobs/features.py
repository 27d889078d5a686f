"""The jobs of the `features` stage: images, shards of questions, and the router's embeddings."""

from collections.abc import Sequence
from functools import cached_property

import pyarrow as pa

from cvqa.backbones import question_encoder, untrained
from cvqa.backbones.params import FeatureParams
from cvqa.backbones.shards import shard_rows
from cvqa.backbones.sources import Source
from cvqa.pipeline.jobs.sharding import Shard, ShardedWork
from cvqa.pipeline.jobs.work import Work
from cvqa.pipeline.project.sections import read_section
from cvqa.storage import kinds
from cvqa.storage.parquet import matrix_column
from cvqa.storage.store import StoreEntry


class FeatureWork(ShardedWork):
    columns = ("image", "question")

    def __init__(self, revision: str) -> None:
        super().__init__(revision)
        self._proposals = read_section("features", FeatureParams).proposals

    def split(self, rows: pa.Table) -> list[Sequence[int]]:
        return shard_rows(rows["image"].to_pylist(), rows["question"].to_pylist())

    def entry(self, rows: object) -> StoreEntry:
        return kinds.FEATURES.entry(self.bench.identity, self._proposals, rows)

    def missing_images(self, shards: Sequence[Shard]) -> list[str]:
        """A shard whose states are stored has no use for its images."""
        return super().missing_images([s for s in shards if self.bench.cache.missing_shards(*s)])

    def describe(self, shard: Shard) -> pa.Table:
        images, questions = shard
        return untrained.describe(self.bench.cache, images, questions, self._proposals)


class EmbeddingWork(Work):
    """Its revision is the question encoder's."""

    def __init__(self, revision: str) -> None:
        super().__init__(revision)
        self._params = read_section("features", FeatureParams)
        self._source = Source(self._params.question_encoder, revision)

    def entry(self, rows: object) -> StoreEntry:
        return kinds.EMBEDDINGS.entry(self._source.weights, self._params.question_pooling, rows)

    def fill_shard(self, questions: Sequence[str]) -> None:
        self.shard_table(questions)

    def shard_table(self, questions: Sequence[str]) -> pa.Table:
        def compute() -> pa.Table:
            return pa.table({"question": matrix_column(self._encoder.embed(questions))})

        return self.entry(questions).table(compute)

    @cached_property
    def _encoder(self) -> question_encoder.QuestionEncoder:
        pooling = self._params.question_pooling
        return question_encoder.QuestionEncoder(self._source, pooling, self.compute.device)
