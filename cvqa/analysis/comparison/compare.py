"""Our model, the untrained backbone and each baseline, measured on the same test rows."""

import math
from collections.abc import Sequence
from pathlib import Path

from safetensors import SafetensorError, safe_open

from cvqa.analysis.comparison.outputs import BaselineOutput, questions
from cvqa.analysis.comparison.params import LongTailParams
from cvqa.analysis.comparison.rarity import Rarity
from cvqa.analysis.comparison.results import Baseline, Details, Spending
from cvqa.analysis.comparison.scorer import Scorer
from cvqa.routing.calibrator import Calibrator
from cvqa.routing.params import RouterParams
from cvqa.routing.tables import Tables
from cvqa.storage import layout
from cvqa.storage.costs import Cost, expert_cost
from cvqa.storage.files import reading
from cvqa.storage.parquet import read_table

_WEIGHT_FILES = ("adapter_model.safetensors", "head.safetensors")


def compare(
    root: Path,
    tasks: Sequence[str],
    names: Sequence[str],
    routing: RouterParams,
    thresholds: LongTailParams,
    *,
    calibrate: bool,
) -> Details:
    """Only `names` are read: DVC leaves the folder of a removed baseline where it was."""
    ours, tables = read_table(root / layout.PREDICTIONS), Tables(root)
    rarity = Rarity(root, tasks, ours, thresholds)
    scorer, tested = Scorer(ours, tasks, rarity.weights()), questions(ours)

    def baseline(name: str) -> Baseline:
        output = BaselineOutput(root, name, tasks)
        calibrator, used = output.calibrator(tables, routing) if calibrate else (Calibrator(), 0)
        rows = output.rows(tested)
        confidence = calibrator.apply(rows["probability"].to_numpy().astype(float))
        scores = scorer.score(rows.append_column("confidence", [confidence]))
        return Baseline(**dict(scores), run=output.run, calibration_rows=used)

    return Details(
        thresholds=thresholds,
        answers={task: rarity.describe(task) for task in tasks},
        ours=scorer.score(ours),
        our_spending=our_spending(root, tasks) if names else None,
        untrained=scorer.score_untrained(),
        baselines={name: baseline(name) for name in names},
    )


def our_spending(root: Path, tasks: Sequence[str]) -> Spending:
    """What our own experts cost to train."""
    folders = [root / layout.EXPERTS / task for task in tasks]
    count = sum(_parameters(folder / name) for folder in folders for name in _WEIGHT_FILES)
    known = [cost for folder in folders if (cost := expert_cost(folder))]
    if len(known) < len(folders):  # A sum over some of the experts would flatter us.
        return Spending(trained_parameters=count, seconds=None, peak_bytes=None)
    total = sum(known, Cost())
    return Spending(trained_parameters=count, seconds=total.seconds, peak_bytes=total.peak_bytes)


def _parameters(path: Path) -> int:
    with reading(path, SafetensorError), safe_open(path, "numpy") as file:
        names = file.keys()
        return sum(math.prod(file.get_slice(name).get_shape()) for name in names)
