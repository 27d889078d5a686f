"""The jobs of the multiple-choice `features` stage, and the backbone for the stages after it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import pyarrow as pa
from PIL import Image
from torch import Tensor

from cvqa.backbones.trunk import encode_images
from cvqa.backbones.workbench import Workbench
from cvqa.choice.features import features_table, read_options, split_by_set
from cvqa.pipeline.jobs.announcing import declare, measure_rates
from cvqa.pipeline.jobs.estimate import estimate_features
from cvqa.pipeline.jobs.sharding import Shard, ShardedWork, describe_tables
from cvqa.pipeline.jobs.work import open_workbench
from cvqa.pipeline.jobs.workers import Workers
from cvqa.storage import kinds, layout
from cvqa.storage.parquet import read_notes, read_table
from cvqa.storage.store import StoreEntry


class OptionWork(ShardedWork):
    data, columns = layout.CHOICE_DATA, ("image", "question", "options")

    def split(self, rows: pa.Table) -> list[Sequence[int]]:
        return split_by_set(rows)

    def entry(self, rows: object) -> StoreEntry:
        return kinds.OPTION_FEATURES.entry(self.bench.identity, rows)

    def describe(self, shard: Shard) -> pa.Table:
        images, questions, options = shard
        states, most_rows = list(map(self._image_state, images)), self.bench.cache.question_batch
        return features_table(
            read_options(self.bench.backbone, states, questions, options, most_rows)
        )

    def _image_state(self, image: str) -> Tensor:
        return self.bench.cache.image(image)


class BlindOptionWork(OptionWork):
    """Every image is plain grey, for the study of what the words alone give away."""

    def entry(self, rows: object) -> StoreEntry:
        return super().entry(["blind", rows])

    def missing_images(self, shards: Sequence[Shard]) -> list[str]:
        return []

    def _image_state(self, image: str) -> Tensor:
        return self._grey

    @cached_property
    def _grey(self) -> Tensor:
        return encode_images(self.bench.backbone, [Image.new("RGB", (32, 32), "grey")])[0]


def option_features(work: OptionWork) -> pa.Table:
    """For all the project's questions, in their order."""
    rows = read_table(layout.CHOICE_QUESTIONS)

    def announce(images: list[str], shards: list[Shard]) -> None:
        questions = [question for shard in shards for question in shard[1]]
        # The trunk's states for these questions are used at once, and never stored.
        rates = replace(measure_rates(work, workers, questions, 1), question_bytes=0)
        estimate = estimate_features(rates, len(images), len(questions))
        declare(estimate, work, workers, "Options and cues come on top.")

    with Workers() as workers:
        [table] = describe_tables([rows], work, workers, announce)
    return table.add_column(0, "id", rows["id"])


def open_choice_workbench() -> Workbench:
    """With the weights that made the project's features."""
    return open_workbench(read_notes(layout.CHOICE_FEATURES)["revision"], images=OptionWork.data)
