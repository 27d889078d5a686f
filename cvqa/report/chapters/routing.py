"""How the router weights the experts."""

import numpy as np

from cvqa.report.drawing import BLUE, UNIT_BINS, Chart, heat_map, panels
from cvqa.report.evidence import Evidence
from cvqa.report.parts import Chapter
from cvqa.storage.parquet import column_matrix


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
