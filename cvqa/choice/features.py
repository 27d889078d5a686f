"""The backbone's reading of every question, as a table that is made and stored in shards."""

from functools import cache, partial

import numpy as np
import pyarrow as pa
from PIL import Image
from torch import Tensor

from cvqa.backbones.trunk import encode_images
from cvqa.backbones.workbench import Workbench
from cvqa.choice.likelihood import read_options
from cvqa.core.batching import chunks
from cvqa.core.progress import track
from cvqa.storage import kinds
from cvqa.storage.parquet import matrix_column

_SHARD_ROWS = 256
_GREY = (128, 128, 128)


def describe_questions(bench: Workbench, rows: pa.Table, *, blind: bool = False) -> pa.Table:
    """In the order of `rows`. If `blind`, every image is plain grey."""

    @cache
    def grey() -> Tensor:
        return encode_images(bench.backbone, [Image.new("RGB", (32, 32), _GREY)])[0]

    def compute(images: list[str], questions: list[str], options: list[list[str]]) -> pa.Table:
        if not blind:
            bench.cache.fill_images(images, "options")
        states = [grey() if blind else bench.cache.image(image) for image in images]
        readings = read_options(
            bench.backbone, states, questions, options, bench.cache.question_batch
        )
        return pa.table(
            {
                "fused": matrix_column(np.stack([found.feature for found in readings])),
                "likelihoods": pa.array([f.likelihoods for f in readings], pa.list_(pa.float32())),
                "truncated": [found.truncated for found in readings],
            }
        )

    shards, parts = _shards(rows), []
    for shard in track(shards, "Reading options", "shard"):
        given = rows.select(["image", "question", "options"]).take(shard).to_pydict()
        entry = kinds.OPTION_FEATURES.entry(bench.identity, blind, given)
        parts.append(entry.table(partial(compute, *given.values())))
    table = pa.concat_tables(parts).take(np.argsort(np.concatenate(shards)))
    return table.add_column(0, "id", rows["id"])


def _shards(rows: pa.Table) -> list[list[int]]:
    """None mixes sets or splits, so that not even rounding lets test rows touch training."""
    groups: dict[tuple[str, str], list[int]] = {}
    listed = rows.select(["set", "split", "question"]).to_pylist()
    for place in sorted(range(len(listed)), key=lambda row: len(listed[row]["question"])):
        groups.setdefault((listed[place]["set"], listed[place]["split"]), []).append(place)
    return [list(shard) for group in groups.values() for shard in chunks(group, _SHARD_ROWS)]
