"""What the untrained backbone makes of each question: a task's features table."""

from dataclasses import asdict

import numpy as np
import pyarrow as pa
import torch

from cvqa.backbones.cache import FeatureCache
from cvqa.parquet import matrix_column
from cvqa.progress import progress_bar

_BATCH = 256  # large, as its longest answer keeps a batch going
_PROPOSAL = pa.struct(
    [("text", pa.string()), ("first_token", pa.int32()), ("rest_log_prob", pa.float32())]
)


@torch.no_grad()
def describe_task(cache: FeatureCache, rows: pa.Table, proposals: int, label: str) -> pa.Table:
    backbone, questions = cache.backbone, rows["question"].to_pylist()
    states = cache.states(rows["image"].to_pylist(), questions, label)
    fused = np.empty((len(rows), backbone.width), np.float16)
    proposed: list[list[dict[str, object]]] = [[] for _ in questions]
    with progress_bar(f"{label}: untrained answers", len(rows), "question") as bar:
        for batch in states.by_length(range(len(rows)), _BATCH):
            features, answers = backbone.propose(states.batch(batch), proposals)
            fused[batch] = features.cpu().numpy()
            for row, found in zip(batch, answers, strict=True):
                proposed[row] = [asdict(proposal) for proposal in found]
            bar.update(len(batch))
    return pa.table(
        {
            "id": rows["id"],
            "truncated": backbone.tokenize(questions)[1],
            "fused": matrix_column(fused),
            "proposals": pa.array(proposed, pa.list_(_PROPOSAL)),
        }
    )
