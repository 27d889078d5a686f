"""What the model notices that it has not learned, step by step."""

from cvqa.analysis.evaluation.summary import unfamiliar_matrix
from cvqa.report.drawing import Chart, heat_map
from cvqa.report.evidence import Evidence
from cvqa.report.parts import Chapter
from cvqa.report.table import Cell, Table, number

_TITLE = "Unfamiliar input"


def chapter(evidence: Evidence) -> Chapter:
    if not (found := evidence.metrics.get("familiarity")):
        return Chapter(_TITLE)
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
    table = Table("familiarity", _TITLE, promise, columns, rows)
    return Chapter(_TITLE, [Chart("familiarity", caption, figure), table])
