"""What the untrained backbone makes of each question: a shard of a features table."""

from collections.abc import Sequence
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import torch

from cvqa.backbones.cache import FeatureCache
from cvqa.storage.parquet import matrix_column

_BATCH = 256  # large, as its longest answer keeps a batch going
_PROPOSAL = pa.struct(
    [("text", pa.string()), ("first_token", pa.int32()), ("rest_log_prob", pa.float32())]
)


@torch.no_grad()
def describe(
    cache: FeatureCache, images: Sequence[str], questions: Sequence[str], proposals: int
) -> pa.Table:
    backbone, states = cache.backbone, cache.states(images, questions, "shard")
    fused = np.empty((len(questions), backbone.width), np.float16)
    proposed: list[list[dict[str, object]]] = [[] for _ in questions]
    for batch in states.by_length(range(len(questions)), _BATCH):
        features, answers = backbone.propose(states.batch(batch), proposals)
        fused[batch] = features.cpu().numpy()
        for row, found in zip(batch, answers, strict=True):
            proposed[row] = [asdict(proposal) for proposal in found]
    return pa.table(
        {
            "truncated": backbone.tokenize(questions)[1],
            "fused": matrix_column(fused),
            "proposals": pa.array(proposed, pa.list_(_PROPOSAL)),
        }
    )
