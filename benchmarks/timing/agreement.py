"""Whether the plain loop and a finished project reached the same results."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.special import softmax

from cvqa.routing.examples import RouterExamples
from cvqa.routing.router import Router
from cvqa.routing.tables import Floats
from cvqa.storage import layout
from timing.plain_loop import Answered, PlainLoop

_MOST_GAP = {torch.float32: 0.005, torch.bfloat16: 0.05}
_LEAST_SAME_ANSWERS = 0.85  # A near tie may go either way.


def compare(
    project: Path, loop: PlainLoop, plain: Answered, confidence: Floats, precision: torch.dtype
) -> dict[str, Any]:
    """The experts, all that the routers learn from, and the answers under one router must agree.

    Both sides train routers with the same code, which magnifies float16's rounding of their inputs
    to a few hundredths of a weight. So the answers under each side's own are only reported.
    """
    tasks = loop.steps[-1].seen
    keys = [(question.task, question.id) for question in plain.questions]
    ours = pd.read_parquet(project / layout.PREDICTIONS).set_index(["task", "id"]).loc[keys]
    gaps = {}
    for expert, logits in zip(tasks, plain.logits, strict=True):
        cells = {task: pd.read_parquet(project / layout.cell_file(expert, task)) for task in tasks}
        rows = pd.concat({task: cell.set_index("id") for task, cell in cells.items()}).loc[keys]
        gaps[f"expert {expert}"] = _distance(np.stack(rows["logits"]).astype(np.float32), logits)
    pairs = [
        (RouterExamples.read(project / layout.step_file(step.seen[-1])), step)
        for step in loop.steps
    ]
    gaps["router inputs"] = max(_gap(a.inputs, b.inputs) for a, b in pairs)
    gaps["utilities"] = max(_gap(a.utilities, b.utilities) for a, b in pairs)
    router = Router.load(project / layout.router_file(tasks[-1]))
    same, gaps["probability"] = _alike(ours, loop.pool(plain.questions, plain.logits, router))
    limit = _MOST_GAP[precision]
    return {
        "agree": same >= _LEAST_SAME_ANSWERS and all(gap <= limit for gap in gaps.values()),
        "test_questions": len(keys),
        "same_answers": same,
        "mean_gaps": gaps,
        "limits": {"same_answers": _LEAST_SAME_ANSWERS, "mean_gaps": limit},
        "own_routers": {
            **dict(zip(("same_answers", "probability_gap"), _alike(ours, plain), strict=True)),
            "confidence_gap": float(np.abs(ours["confidence"] - confidence).mean()),
            "accuracy": {"cvqa": 100 * ours["score"].mean(), "plain": 100 * plain.score.mean()},
        },
    }


def _alike(ours: pd.DataFrame, theirs: Answered) -> tuple[float, float]:
    same = float(np.mean(ours["answer"].to_numpy() == np.array(theirs.answers)))
    return same, _gap(ours["probability"].to_numpy(), theirs.probability)


def _gap(ours: Floats, theirs: Floats) -> float:
    return float(np.abs(ours - theirs).mean()) if ours.shape == theirs.shape else 1.0


def _distance(ours: Floats, theirs: Floats) -> float:
    """The mean total variation between two experts' answers."""
    if ours.shape != theirs.shape:
        return 1.0
    return float(np.abs(softmax(ours, axis=1) - softmax(theirs, axis=1)).sum(axis=1).mean() / 2)
