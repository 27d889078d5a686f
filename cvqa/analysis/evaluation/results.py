"""A stream's predictions, metrics and plots: the work of the `evaluate` stage and `open_run`."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from cvqa.analysis.evaluation import summary
from cvqa.analysis.evaluation.blind import with_blind
from cvqa.analysis.evaluation.predictions import predict_stream
from cvqa.metrics.calibration import reliability_bins
from cvqa.metrics.columns import rounded
from cvqa.metrics.selective import risk_coverage
from cvqa.routing.judging import Judge
from cvqa.routing.params import AggregateParams
from cvqa.routing.router import Router
from cvqa.routing.tables import Tables
from cvqa.storage.files import write_text

_CURVE_POINTS = 100


def evaluate_stream(
    tables: Tables,
    routers: Sequence[Router],
    judge: Judge,
    inputs: Sequence[str],
    pooling: AggregateParams,
) -> tuple[pa.Table, dict[str, Any]]:
    tasks = routers[-1].experts
    found = with_blind(predict_stream(tables, routers, judge, inputs, pooling), tasks, tables.root)
    metrics = summary.summarize(found, tasks)
    if costs := judge.last.cost_thresholds:
        metrics["confidence"]["effective_reliability"] = summary.effective_reliability(found, costs)
    if all(step.familiarity for step in judge.steps.values()):
        metrics["familiarity"] = summary.familiarity(found, tasks, judge)
    if judge.can_abstain:
        metrics["abstention"] = summary.abstention(found) | {
            "thresholds": rounded({task: asdict(own) for task, own in judge.cutoffs.items()})
        }
    return found, metrics


def write_plots(folder: Path, predictions: pa.Table, tasks: Sequence[str]) -> None:
    """Tidy CSV files for `dvc plots`."""
    matrix = 100 * summary.accuracy_matrix(predictions, tasks)
    cells = [
        {"step": step + 1, "task": task, "accuracy": matrix[step, place]}
        for step in range(len(tasks))
        for place, task in enumerate(tasks[: step + 1])
    ]
    _write_csv(folder / "accuracy_matrix.csv", cells)
    pair = predictions["confidence"].to_numpy(), predictions["score"].to_numpy()
    _write_csv(folder / "reliability.csv", [row for row in reliability_bins(*pair) if row["count"]])
    coverage, risk = risk_coverage(*pair)
    points = np.unique(np.linspace(0, len(risk) - 1, _CURVE_POINTS).round().astype(int))
    curve = [{"coverage": 100 * coverage[at], "risk": 100 * risk[at]} for at in points]
    _write_csv(folder / "risk_coverage.csv", curve)


def _write_csv(path: Path, rows: Sequence[Mapping[str, object]]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(rows[0])
    for row in rows:
        writer.writerow(round(v, 4) if isinstance(v, float) else v for v in row.values())
    write_text(path, text.getvalue())
