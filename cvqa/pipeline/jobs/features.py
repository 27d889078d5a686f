"""The jobs of the `features` stage: images, shards of questions, and the router's embeddings."""

from collections.abc import Sequence
from functools import cached_property

import pyarrow as pa

from cvqa.backbones import cache, question_encoder, registry, untrained
from cvqa.backbones.params import FeatureParams
from cvqa.backbones.sources import Source
from cvqa.core.hashing import digest
from cvqa.pipeline.jobs.work import Work
from cvqa.pipeline.project.sections import read_section
from cvqa.storage.fingerprint import code_key
from cvqa.storage.parquet import matrix_column
from cvqa.storage.reuse import stored_table

Shard = tuple[list[str], list[str]]
"""Some questions' images, and their texts."""


class FeatureWork(Work):
    def __init__(self, revision: str) -> None:
        super().__init__(revision)
        self._proposals = read_section("features", FeatureParams).proposals

    def key(self, rows: object) -> str:
        # Not this file's fingerprint: editing the question encoder must not retrain experts.
        code = [code_key(module.__file__) for module in (cache, registry, untrained)]
        return digest(code, self.bench.identity, self._proposals, rows)

    def missing_images(self, shards: Sequence[Shard]) -> list[str]:
        """A shard whose states are stored has no use for its images."""
        held = self.bench.cache
        return held.missing_images([i for s in shards if held.missing_shards(*s) for i in s[0]])

    def fill_images(self, images: Sequence[str]) -> None:
        self.bench.cache.fill_images(images, "features")

    def fill_shard(self, shard: Shard) -> None:
        self.shard_table(shard)

    def shard_table(self, shard: Shard) -> pa.Table:
        return stored_table(
            self.key(shard), lambda: untrained.describe(self.bench.cache, *shard, self._proposals)
        )


class EmbeddingWork(Work):
    """Its revision is the question encoder's."""

    def __init__(self, revision: str) -> None:
        super().__init__(revision)
        self._params = read_section("features", FeatureParams)

    def key(self, rows: object) -> str:
        pooling = self._params.question_pooling
        return digest(code_key(question_encoder.__file__), self.revision, pooling, rows)

    def fill_shard(self, questions: Sequence[str]) -> None:
        self.shard_table(questions)

    def shard_table(self, questions: Sequence[str]) -> pa.Table:
        def compute() -> pa.Table:
            return pa.table({"question": matrix_column(self._encoder.embed(questions))})

        return stored_table(self.key(questions), compute)

    @cached_property
    def _encoder(self) -> question_encoder.QuestionEncoder:
        source = Source(self._params.question_encoder, self.revision)
        pooling = self._params.question_pooling
        return question_encoder.QuestionEncoder(source, pooling, self.compute.device)
