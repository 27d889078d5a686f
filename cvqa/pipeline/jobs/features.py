"""The jobs of the `features` stage: images, shards of questions, and the router's embeddings."""

from collections.abc import Sequence
from functools import cached_property

import pyarrow as pa

from cvqa.backbones import question_encoder, untrained
from cvqa.backbones.params import FeatureParams
from cvqa.backbones.sources import Source
from cvqa.pipeline.jobs.work import Work
from cvqa.pipeline.project.sections import read_section
from cvqa.storage import kinds
from cvqa.storage.parquet import matrix_column
from cvqa.storage.store import StoreEntry

Shard = tuple[list[str], list[str]]
"""Some questions' images, and their texts."""


class FeatureWork(Work):
    def __init__(self, revision: str) -> None:
        super().__init__(revision)
        self._proposals = read_section("features", FeatureParams).proposals

    def entry(self, rows: object) -> StoreEntry:
        return kinds.FEATURES.entry(self.bench.identity, self._proposals, rows)

    def missing_images(self, shards: Sequence[Shard]) -> list[str]:
        """A shard whose states are stored has no use for its images."""
        held = self.bench.cache
        return held.missing_images([i for s in shards if held.missing_shards(*s) for i in s[0]])

    def fill_images(self, images: Sequence[str]) -> None:
        self.bench.cache.fill_images(images, "features")

    def fill_shard(self, shard: Shard) -> None:
        self.shard_table(shard)

    def shard_table(self, shard: Shard) -> pa.Table:
        return self.entry(shard).table(
            lambda: untrained.describe(self.bench.cache, *shard, self._proposals)
        )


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
