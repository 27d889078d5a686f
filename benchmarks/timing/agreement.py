"""Whether the plain loop and a finished project reached the same results."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax

from cvqa.project import layout
from cvqa.routing.tables import Floats
from timing.plain_loop import Answered

_MOST_DISTANCE = {torch.float32: 0.005, torch.bfloat16: 0.05}
# cvqa keeps its features in float16. Training a router magnifies that rounding to about a
# hundredth of its weights, and near-ties may then go either way.
_LEAST_SAME_ANSWERS = 0.85
_MOST_PROBABILITY_GAP = 0.05


def compare(
    project: Path, tasks: Sequence[str], plain: Answered, confidence: Floats, precision: torch.dtype
) -> dict[str, Any]:
    """On the test questions. An expert's distance is the total variation between its answers."""
    keys = [(question.task, question.id) for question in plain.questions]
    ours = pd.read_parquet(project / layout.PREDICTIONS).set_index(["task", "id"]).loc[keys]
    distances = {}
    for expert, logits in zip(tasks, plain.logits, strict=True):
        cells = {task: pd.read_parquet(project / layout.cell_file(expert, task)) for task in tasks}
        rows = pd.concat({task: cell.set_index("id") for task, cell in cells.items()}).loc[keys]
        distances[expert] = _distance(np.stack(rows["logits"]).astype(np.float32), logits)
    same = float(np.mean(ours["answer"].to_numpy() == np.array(plain.answers)))
    gap = float(np.abs(ours["probability"] - plain.probability).mean())
    limit = _MOST_DISTANCE[precision]
    pooled_alike = same >= _LEAST_SAME_ANSWERS and gap <= _MOST_PROBABILITY_GAP
    return {
        "agree": pooled_alike and all(distance <= limit for distance in distances.values()),
        "test_questions": len(keys),
        "same_answers": same,
        "mean_probability_gap": gap,
        # No limit: a calibrator that is fitted on a few rows moves far if one of them flips.
        "mean_confidence_gap": float(np.abs(ours["confidence"] - confidence).mean()),
        "mean_expert_distance": distances,
        "limits": {
            "same_answers": _LEAST_SAME_ANSWERS,
            "mean_probability_gap": _MOST_PROBABILITY_GAP,
            "mean_expert_distance": limit,
        },
        "accuracy": {"cvqa": 100 * ours["score"].mean(), "plain": 100 * plain.score.mean()},
    }


def _distance(ours: Floats, theirs: Floats) -> float:
    if ours.shape != theirs.shape:
        return 1.0
    return float(np.abs(softmax(ours, axis=1) - softmax(theirs, axis=1)).sum(axis=1).mean() / 2)
