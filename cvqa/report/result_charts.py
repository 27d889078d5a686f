"""The figures of the project's own model."""

import numpy as np

from cvqa.analysis.evaluation.summary import accuracy_matrix
from cvqa.metrics import selective
from cvqa.metrics.columns import Floats
from cvqa.report.drawing import BLUE, GREY, ORANGE, Chart, heat_map, panels, reliability_diagrams
from cvqa.report.evidence import Evidence
from cvqa.storage.parquet import column_matrix

RIGHT = 0.5
"""The least VQA score of an answer that is called right."""
_EDGES = np.linspace(0, 1, 21).tolist()
_CURVE_POINTS = 300


def matrix(evidence: Evidence) -> Chart:
    values = 100 * accuracy_matrix(evidence.predictions, evidence.tasks)
    figure = heat_map(
        values, evidence.tasks, rows="After learning", columns="Tested on", scale="Accuracy (%)"
    )
    caption = "Accuracy on each task after each step. Read down a column to see what it lost."
    return Chart("accuracy_matrix", caption, figure)


def reliability(evidence: Evidence) -> Chart:
    return reliability_diagrams(_confidences(evidence))


def right_and_wrong(evidence: Evidence) -> Chart:
    pairs = _confidences(evidence)
    figure, row = panels(2, 4, 2.6, sharey=True)
    for axes, name in zip(row, ("Hard routing", "cvqa"), strict=True):
        confidence, score = pairs[name]
        right, wrong = confidence[score >= RIGHT], confidence[score < RIGHT]
        axes.hist(right, _EDGES, histtype="stepfilled", color=BLUE, alpha=0.45, label="Right")
        axes.hist(wrong, _EDGES, histtype="step", color=ORANGE, linewidth=1.8, label="Wrong")
        axes.set(title=name, xlabel="Confidence", xlim=(0, 1))
    row[0].set_ylabel("Questions")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside right center")
    caption = f"The confidence of right answers (a VQA score of {RIGHT} or more) and wrong ones."
    return Chart("confidence", caption, figure)


def router_weights(evidence: Evidence) -> Chart:
    weights = column_matrix(evidence.predictions["weights"])
    own = weights[evidence.column("task")[:, None] == np.array(evidence.tasks)]
    shown = {"Largest weight": weights.max(axis=1), "Weight of the task's own expert": own}
    figure, row = panels(2, 4, 2.4, sharey=True)
    for axes, (name, values) in zip(row, shown.items(), strict=True):
        axes.hist(values, _EDGES, color=BLUE, edgecolor="white")
        axes.set(xlabel=name, xlim=(0, 1))
    row[0].set_ylabel("Questions")
    caption = "The router's weights before the top k are kept. A largest weight of 1 is one-hot."
    return Chart("router_weights", caption, figure)


def routes(evidence: Evidence) -> Chart:
    weights, owner = column_matrix(evidence.predictions["weights"]), evidence.column("task")
    means = [100 * weights[owner == task].mean(axis=0) for task in evidence.tasks]
    figure = heat_map(
        means, evidence.tasks, rows="Questions of", columns="Expert", scale="Mean weight (%)"
    )
    return Chart("routes", "Where the router sends each task's questions.", figure)


def risk_coverage(evidence: Evidence) -> Chart:
    pairs, score = _confidences(evidence), evidence.column("score")
    curves = {
        "cvqa": (pairs["cvqa"], BLUE, "-"),
        "Hard routing": (pairs["Hard routing"], ORANGE, "--"),
        "cvqa, sorted by its true score": ((score, score), GREY, ":"),
    }
    figure, [axes] = panels(1, 5, 3.4)
    points = np.unique(np.linspace(0, len(score) - 1, _CURVE_POINTS).round().astype(int))
    for name, (pair, colour, dash) in curves.items():
        coverage, risk = (100 * values[points] for values in selective.risk_coverage(*pair))
        axes.plot(coverage, risk, color=colour, linestyle=dash, label=name, clip_on=False)
    reached = evidence.metrics.get("abstention", {})
    if reached.get("risk") is not None:
        axes.plot(reached["coverage"], reached["risk"], "kD", label="Abstention threshold")
    axes.set(xlabel="Coverage (% answered)", ylabel="Risk (% error)", xlim=(0, 100), ylim=(0, None))
    figure.legend(loc="outside upper center", ncols=2)
    caption = "The error rate if only the most confident questions are answered."
    return Chart("risk_coverage", caption, figure)


def _confidences(evidence: Evidence) -> dict[str, tuple[Floats, Floats]]:
    columns = {
        "Oracle routing": ("oracle_probability", "oracle_score"),
        "Hard routing": ("hard_probability", "hard_score"),
        "Before the calibrator": ("probability", "score"),
        "cvqa": ("confidence", "score"),
    }
    if not evidence.params.aggregate.calibrate:
        del columns["Before the calibrator"]
    return {name: (evidence.column(c), evidence.column(s)) for name, (c, s) in columns.items()}
