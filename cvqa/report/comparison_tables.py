"""The tables that set the project's model beside the baselines."""

import json
from collections.abc import Sequence

from cvqa.analysis.comparison.results import HEADLINE, BaselineRecord, Details, Scores, Spending
from cvqa.analysis.comparison.sweeps import Sweep
from cvqa.report.table import METRIC_NAMES, Cell, Number, Table, number, with_interval

OURS = "cvqa"
SWEEP_STEM = "comparison_sweep"
COLUMN_NAMES = METRIC_NAMES | {
    "ece_before_calibrator": "ECE before the calibrator",
    "head_accuracy": "Head accuracy",
    "middle_accuracy": "Middle accuracy",
    "tail_accuracy": "Tail accuracy",
    "per_answer_accuracy": "Per-answer accuracy",
    "lead_of_cvqa": "Lead of cvqa",
}
_SHOWN = (*HEADLINE, "tail_accuracy", "lead_of_cvqa")
_GIGABYTE = 1e9


def comparison(details: Details, names: Sequence[str], size: str) -> Table:
    rows = [[label, *cells(found, _SHOWN)] for label, found in labelled(details, names)]
    rows[0][-1] = None
    caption = (
        f"VQA accuracy in percent, on the same {size}, with 95% intervals. The lead is cvqa's "
        f"accuracy minus the row's, paired. {tail_rule(details)}"
    )
    if not all(details.baselines[name].run.continual for name in names):
        caption += " Joint training sees all tasks at once, so it has nothing to forget."
    caption += " Noise raises ECE and forgetting, so their intervals lean high."
    return Table("comparison", "Baselines", caption, ["Method", *headers(_SHOWN)], rows)


def sweep(details: Details, swept: Sweep) -> Table:
    rows: list[list[Cell]] = [
        [value_text(value), label_of(details, name), *cells(details.baselines[name], _SHOWN)]
        for value, name in swept.points.items()
    ]
    title = f"Sweep of {swept.method}.{swept.setting}"
    caption = f"Only this setting changes. {tail_rule(details)}"
    return Table(file_stem(swept), title, caption, [swept.setting, "Name", *headers(_SHOWN)], rows)


def variants(details: Details, names: Sequence[str]) -> Table:
    rows: list[list[Cell]] = [
        [label_of(details, name), _changes(found.run), *cells(found, _SHOWN)]
        for name in names
        for found in [details.baselines[name]]
    ]
    caption = f"Methods with other settings. {tail_rule(details)}"
    columns = ["Variant", "Changes", *headers(_SHOWN)]
    return Table("comparison_variants", "Variants", caption, columns, rows)


def tasks(details: Details) -> Table:
    rows: list[list[Cell]] = [
        [label, *map(number, found.tasks.values())]
        for label, found in labelled(details, list(details.baselines))
    ]
    caption, columns = "Final accuracy on each task.", ["Method", *details.ours.tasks]
    return Table("comparison_tasks", "Baselines by task", caption, columns, rows)


def calibration(details: Details, our_rows: int) -> Table:
    keys = ("ece_before_calibrator", "ece")
    rows: list[list[Cell]] = [[OURS, number(our_rows, "count"), *cells(details.ours, keys)]]
    rows += [
        [label_of(details, name), number(found.calibration_rows, "count"), *cells(found, keys)]
        for name, found in details.baselines.items()
    ]
    caption = (
        "Each method's calibrator is fitted as cvqa's is: on the last task's reserved rows, and "
        "on as many earlier ones as its memory allows. With no rows, it changes nothing."
    )
    columns = ["Method", "Held-out rows", *headers(keys)]
    return Table("comparison_calibration", "Calibration of the baselines", caption, columns, rows)


def cost(details: Details, ours: Spending, head: str, memory: int) -> Table:
    rows: list[list[Cell]] = [
        [OURS, "adapters", head, "yes", number(memory, "count"), *_spent(ours)]
    ]
    for name, found in details.baselines.items():
        run = found.run
        setting = [run.train, run.head, "yes" if run.replays else "no", number(run.memory, "count")]
        rows.append([label_of(details, name), *setting, *_spent(run)])
    caption = (
        "cvqa's figures are for all its experts, without the tables and routers; only its routers "
        "replay. Memory includes the calibrator's share. Time leaves out the shared features, and "
        "is blank if this machine has no record of it. A baseline's includes one more pass over "
        "its rows at each step, as it cannot start from those features. Peak memory is that of the "
        "whole process, backbone included."
    )
    columns = [
        *("Method", "Trains", "Head", "Replays", "Memory (rows)"),
        *("Trained parameters", "Time (s)", "Peak memory (GB)"),
    ]
    return Table("comparison_cost", "Cost", caption, columns, rows)


def labelled(details: Details, names: Sequence[str]) -> list[tuple[str, Scores]]:
    """Our model, the untrained backbone if it gives answers, and these baselines."""
    untrained = [("Untrained backbone", details.untrained)] if details.untrained else []
    named = [(label_of(details, name), details.baselines[name]) for name in names]
    return [(OURS, details.ours), *untrained, *named]


def label_of(details: Details, name: str) -> str:
    return name if details.baselines[name].run.continual else f"{name} (not continual)"


def headers(keys: Sequence[str]) -> list[str]:
    return [COLUMN_NAMES[key] for key in keys]


def cells(found: Scores, keys: Sequence[str]) -> list[Cell]:
    return [cell(found, key) for key in keys]


def cell(found: Scores, key: str) -> Number | None:
    kind = "ece" if key.startswith("ece") else "percent"
    return with_interval(found.metrics[key], kind, signed=key == "lead_of_cvqa")


def tail_rule(details: Details) -> str:
    return f"A tail answer has under {details.thresholds.tail_below:,} training rows in its task."


def file_stem(swept: Sweep) -> str:
    return f"{SWEEP_STEM}_{swept.method}_{swept.setting}"


def value_text(value: float) -> str:
    return f"{value:.10g}"


def _changes(run: BaselineRecord) -> str:
    texts = (
        f"{key} = {value if isinstance(value, str) else json.dumps(value)}"
        for key, value in run.changed.items()
    )
    return f"{run.method}: {', '.join(texts) or 'nothing'}"


def _spent(spending: Spending) -> list[Cell]:
    peak = spending.peak_bytes
    return [
        number(spending.trained_parameters, "count"),
        number(spending.seconds),
        None if peak is None else Number(peak / _GIGABYTE, 2),
    ]
