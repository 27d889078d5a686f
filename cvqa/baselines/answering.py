"""A baseline's answers to held-out rows."""

import pyarrow as pa
import torch

from cvqa.baselines import batch as batches
from cvqa.baselines.method import PASS_ROWS, Method
from cvqa.experts.task import Task

_SCHEMA = pa.schema(
    [(name, pa.string()) for name in ("task", "id", "split", "answer")]
    + [(name, pa.float64()) for name in ("probability", "score")]
)


@torch.no_grad()
def answer(method: Method, task: Task, split: str) -> pa.Table:
    vocabulary, found = method.head.vocabulary, {}
    for batch in batches.by_length(batches.examples([task], split), PASS_ROWS):
        probabilities, columns = method.predict(batch).softmax(-1).max(-1)
        scores = batches.scores(batch, vocabulary).gather(1, columns[:, None])[:, 0]
        values = zip(probabilities.tolist(), scores.tolist(), strict=True)
        for (_, row), column, pair in zip(batch, columns.tolist(), values, strict=True):
            text = vocabulary.text(column, [proposal.text for proposal in task.proposals[row]])
            found[row] = (task.name, task.ids[row], split, text, *pair)
    rows = [dict(zip(_SCHEMA.names, found[row], strict=True)) for row in sorted(found)]
    return pa.Table.from_pylist(rows, _SCHEMA)
