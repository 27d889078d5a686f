"""Tidy CSV files for `dvc plots`."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from cvqa.analysis.evaluation.summary import accuracy_matrix
from cvqa.metrics.calibration import reliability_bins
from cvqa.metrics.selective import risk_coverage
from cvqa.storage.files import write_text

_CURVE_POINTS = 100


def write_plots(folder: Path, predictions: pa.Table, tasks: Sequence[str]) -> None:
    matrix = 100 * accuracy_matrix(predictions, tasks)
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
