"""Our model, the untrained backbone and each baseline, measured on the same test rows."""

from collections.abc import Sequence
from pathlib import Path

from cvqa.analysis.comparison.outputs import Output, questions
from cvqa.analysis.comparison.params import LongTailParams
from cvqa.analysis.comparison.rarity import Rarity
from cvqa.analysis.comparison.results import Baseline, Details
from cvqa.analysis.comparison.scoring import Scorer
from cvqa.analysis.comparison.spending import our_spending
from cvqa.routing.calibrator import Calibrator
from cvqa.routing.params import RouterParams
from cvqa.routing.tables import Tables
from cvqa.storage import layout
from cvqa.storage.parquet import read_table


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
        output = Output(root, name, tasks)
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
