"""What the frozen backbone makes of questions and their options, in training and prediction."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from cvqa.backbones.base import Backbone
from cvqa.backbones.reading import rows_in_a_pass
from cvqa.backbones.shards import SHARD_ROWS
from cvqa.backbones.trunk import collate, encode_questions
from cvqa.backbones.untrained import option_batches
from cvqa.core.batching import chunks
from cvqa.storage.parquet import matrix_column


@dataclass(frozen=True)
class Reading:
    feature: NDArray[np.float16]
    likelihoods: list[float] | None
    """The log-probability of generating each option. None if the backbone cannot generate."""
    truncated: bool


@torch.no_grad()
def read_options(
    backbone: Backbone,
    images: Sequence[Tensor],
    questions: Sequence[str],
    options: Sequence[Sequence[str]],
    most_rows: int = 32,
) -> list[Reading]:
    """`images` holds what `encode_images` made of each question's image."""
    readings: list[Reading] = []
    longest = min(max(backbone.reader.lengths(questions)), backbone.max_tokens)
    for rows in option_batches(backbone, options, rows_in_a_pass(most_rows, longest)):
        encoded = encode_questions(backbone, images[rows], questions[rows])
        features, found = backbone.score(collate(encoded, backbone.device), options[rows])
        texts = zip(questions[rows], options[rows], strict=True)
        cut = [any(backbone.tokenize([question, *own])[1]) for question, own in texts]
        readings += map(Reading, features.half().cpu().numpy(), found, cut)
    return readings


def features_table(readings: Sequence[Reading]) -> pa.Table:
    return pa.table(
        {
            "fused": matrix_column(np.stack([found.feature for found in readings])),
            "likelihoods": pa.array([f.likelihoods for f in readings], pa.list_(pa.float32())),
            "truncated": [found.truncated for found in readings],
        }
    )


def split_by_set(rows: pa.Table) -> list[Sequence[int]]:
    """No shard mixes sets or splits, so not even rounding lets test rows touch training."""
    groups: dict[tuple[str, str], list[int]] = {}
    listed = rows.select(["set", "split", "question"]).to_pylist()
    for place in sorted(range(len(listed)), key=lambda row: len(listed[row]["question"])):
        groups.setdefault((listed[place]["set"], listed[place]["split"]), []).append(place)
    return [shard for group in groups.values() for shard in chunks(group, SHARD_ROWS)]
