"""The metrics of a table of predictions on every bootstrap sample, named as in metrics.json."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from scipy.special import entr

from cvqa.metrics.bootstrap import (
    Bootstrap,
    Estimate,
    Samples,
    estimate,
    estimate_difference,
    ratio,
)
from cvqa.metrics.columns import Floats
from cvqa.storage.parquet import column_matrix, matrix_column

Measures = dict[str | None, dict[str, Samples]]
"""Each task's metrics, and under None those of the whole stream."""

_BINS = 10


def measure(predictions: pa.Table, order: Sequence[str], bootstrap: Bootstrap) -> Measures:
    owner, images = predictions["task"].to_numpy(), predictions["image"].to_numpy()
    scores, weights = (column_matrix(predictions[name]) for name in ("step_scores", "weights"))
    terms = _terms(predictions["confidence"].to_numpy(), scores[:, -1], weights)
    chosen = np.array(order)[weights.argmax(axis=1)]
    terms = np.column_stack([np.ones(len(owner)), chosen == owner, terms])

    found: Measures = {}
    pooled = []
    for place, task in enumerate(order):
        rows = owner == task
        totals = bootstrap.totals(np.hstack([terms[rows], scores[rows, place:]]), images[rows])
        sums, by_step = np.hsplit(totals, [terms.shape[1]])
        pooled.append(sums)
        found[task] = _means(sums) | _history(100 * ratio(by_step, sums[:, :1]))

    def over_tasks(metric: str) -> Samples:
        values = np.array([found[task][metric] for task in order])
        return ratio(np.nansum(values, axis=0), np.sum(~np.isnan(values), axis=0))

    found[None] = _means(np.sum(pooled, axis=0)) | {
        "macro_accuracy": over_tasks("micro_accuracy"),
        "forgetting": over_tasks("forgetting"),
        "backward_transfer": over_tasks("backward_transfer"),
    }
    return found


def as_oracle(predictions: pa.Table, order: Sequence[str]) -> pa.Table:
    """The predictions of a router that is told each question's task."""
    owner, score = predictions["task"].to_numpy(), predictions["oracle_score"].to_numpy()
    columns = {
        "confidence": predictions["oracle_probability"],
        "step_scores": matrix_column(np.tile(score[:, None], len(order))),
        "weights": matrix_column((owner[:, None] == np.array(order)).astype(float)),
    }
    return pa.table({"task": predictions["task"], "image": predictions["image"], **columns})


def level(runs: Sequence[Measures], metric: str, task: str | None = None) -> Estimate | None:
    return estimate([run[task][metric] for run in runs])


def difference(
    a: Sequence[Measures], b: Sequence[Measures], metric: str, task: str | None = None
) -> Estimate | None:
    return estimate_difference([run[task][metric] for run in a], [run[task][metric] for run in b])


def _terms(confidence: Floats, score: Floats, weights: Floats) -> Floats:
    """Each row's score, its router entropy, and confidence - score in the column of its bin."""
    bin_of = np.searchsorted(np.arange(1, _BINS) / _BINS, confidence)
    gaps = np.eye(_BINS)[bin_of] * (confidence - score)[:, None]
    return np.column_stack([score, entr(weights).sum(axis=1), gaps])


def _means(sums: Floats) -> dict[str, Samples]:
    identified, score, entropy, *gaps = ratio(sums[:, 1:], sums[:, :1]).T
    return {
        "micro_accuracy": 100 * score,
        "ece": np.abs(gaps).sum(axis=0),
        "overconfidence": 100 * np.sum(gaps, axis=0),
        "router_entropy": entropy,
        "task_id_accuracy": 100 * identified,
    }


def _history(accuracy: Floats) -> dict[str, Samples]:
    """From a task's accuracy at its own step and each later one, (samples, steps)."""
    final, earlier = accuracy[:, -1], accuracy[:, :-1]
    if not earlier.size:
        earlier = np.full_like(accuracy, np.nan)
    return {"forgetting": earlier.max(axis=1) - final, "backward_transfer": final - earlier[:, 0]}
