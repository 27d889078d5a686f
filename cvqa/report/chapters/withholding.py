"""Which answers the model withholds, and how often the rest are wrong."""

import numpy as np

from cvqa.metrics import selective
from cvqa.report.drawing import BLUE, GREY, ORANGE, Chart, panels
from cvqa.report.evidence import Evidence
from cvqa.report.parts import Chapter
from cvqa.report.table import Cell, Table, number, with_interval

_CURVE_POINTS = 300


def chapter(evidence: Evidence) -> Chapter:
    return Chapter("Withholding answers", [abstention(evidence), _risk_coverage(evidence)])


def abstention(evidence: Evidence) -> Table:
    judge = evidence.judge

    def reached(task: str | None) -> list[Cell]:
        return [number(evidence.coverage(task)), with_interval(evidence.risk(task))]

    rows: list[list[Cell]] = [
        [task, cutoff.describe(), *reached(task)] for task, cutoff in judge.cutoffs.items()
    ]
    notes = [
        "Coverage is the share of a task's test questions that are answered, and risk is the error "
        "rate among those, with its 95% interval. A question needs the threshold of the task that "
        "the router chooses first.",
        *judge.promises(),
    ]
    if judge.abstain.unfamiliar and (found := evidence.metrics.get("familiarity")):
        notes.append(f"{found['false_alarms']:.1f}% of the questions are withheld as unfamiliar.")
    columns = ["Task", "Threshold", "Coverage (%)", "Risk (%)"]
    rows.append(["All tasks", "", *reached(None)])
    return Table("abstention", "Abstention", " ".join(notes), columns, rows)


def _risk_coverage(evidence: Evidence) -> Chart:
    curves = {
        "cvqa, calibrated": ("confidence", "score", BLUE, "-"),
        "cvqa, raw": ("probability", "score", BLUE, "--"),
        "Hard routing, raw": ("hard_probability", "hard_score", ORANGE, "--"),
        "cvqa, sorted by its true score": ("score", "score", GREY, ":"),
    }
    if not evidence.params.aggregate.calibrate:
        del curves["cvqa, calibrated"]
    figure, [axes] = panels(1, 5, 3.4)
    last = len(evidence.predictions) - 1
    points = np.unique(np.linspace(0, last, _CURVE_POINTS).round().astype(int))
    for name, (confidence, score, colour, dash) in curves.items():
        curve = selective.risk_coverage(evidence.column(confidence), evidence.column(score))
        coverage, risk = (100 * values[points] for values in curve)
        axes.plot(coverage, risk, color=colour, linestyle=dash, label=name, clip_on=False)
    reached = evidence.metrics.get("abstention", {})
    if reached.get("risk") is not None:
        axes.plot(reached["coverage"], reached["risk"], "kD", label="As it abstains")
    axes.set(xlabel="Coverage (% answered)", ylabel="Risk (% error)", xlim=(0, 100), ylim=(0, None))
    figure.legend(loc="outside upper center", ncols=2)
    caption = "The error rate if only the most confident questions are answered."
    return Chart("risk_coverage", caption, figure)
