"""To which experts the router sends questions, and which of them no task finds familiar."""

import numpy as np

from cvqa.analysis.evaluation.summary import unfamiliar_matrix
from cvqa.report.drawing import BLUE, UNIT_BINS, Chart, heat_map, panels
from cvqa.report.evidence import Evidence
from cvqa.report.publishing import Chapter
from cvqa.report.table import Cell, Table, number
from cvqa.storage.parquet import column_matrix

_UNFAMILIAR = "Unfamiliar input"


def chapter(evidence: Evidence) -> Chapter:
    several = len(evidence.tasks) > 1
    return Chapter("Routing", [_router_weights(evidence), _routes(evidence)] if several else [])


def _router_weights(evidence: Evidence) -> Chart:
    weights = column_matrix(evidence.predictions["weights"])
    own = weights[evidence.column("task")[:, None] == np.array(evidence.tasks)]
    shown = {"Largest weight": weights.max(axis=1), "Weight of the task's own expert": own}
    figure, row = panels(2, 4, 2.4, sharey=True)
    for axes, (name, values) in zip(row, shown.items(), strict=True):
        axes.hist(values, UNIT_BINS, color=BLUE, edgecolor="white")
        axes.set(xlabel=name, xlim=(0, 1))
    row[0].set_ylabel("Questions")
    caption = "The router's weights before the top k are kept. A largest weight of 1 is one-hot."
    return Chart("router_weights", caption, figure)


def _routes(evidence: Evidence) -> Chart:
    weights, owner = column_matrix(evidence.predictions["weights"]), evidence.column("task")
    means = [100 * weights[owner == task].mean(axis=0) for task in evidence.tasks]
    figure = heat_map(
        means, evidence.tasks, rows="Questions of", columns="Expert", scale="Mean weight (%)"
    )
    return Chart("routes", "Where the router sends each task's questions.", figure)


def familiarity_chapter(evidence: Evidence) -> Chapter:
    if not (found := evidence.metrics.get("familiarity")):
        return Chapter(_UNFAMILIAR)
    matrix = 100 * unfamiliar_matrix(evidence.predictions, evidence.tasks)
    figure = heat_map(
        matrix, evidence.tasks, rows="After learning", columns="Asked about", scale="Unfamiliar (%)"
    )
    caption = (
        "The share of each task's test questions that the model finds unfamiliar after each step. "
        "Right of the diagonal are tasks that it has yet to learn; the rest are false alarms."
    )
    rows: list[list[Cell]] = [
        [
            task,
            number(step["noticed"]),
            number(step["false_alarms"]),
            number(step["held_out_images"], "count"),
            "estimated" if step["estimated"] else "guaranteed",
        ]
        for task, step in found["steps"].items()
    ]
    columns = [
        "After",
        "Later tasks noticed (%)",
        "False alarms (%)",
        "Held-out images",
        "Its rate",
    ]
    promise = (
        f"The rate of false alarms is set to {evidence.params.abstain.false_alarms:.1%}. "
        "With too few held-out images, its limits are estimated by cross-validation."
    )
    table = Table("familiarity", _UNFAMILIAR, promise, columns, rows)
    return Chapter(_UNFAMILIAR, [Chart("familiarity", caption, figure), table])
