"""The figures of the studies."""

from collections.abc import Sequence

from matplotlib.ticker import MaxNLocator

from cvqa.analysis.studies.results import PROJECT, Overlap, Study
from cvqa.report.drawing import BLUE, GREY, ORANGE, Chart, heat_map, panels
from cvqa.report.table import METRIC_NAMES

_SWEPT_METRICS = ("micro_accuracy", "forgetting", "ece", "router_entropy")


def sweep(name: str, study: Study) -> Chart:
    rows = {row.label: row for row in study.rows}
    project = rows.pop(PROJECT)
    metrics = [metric for metric in _SWEPT_METRICS if project.metrics[metric]]
    figure, row = panels(len(metrics), 2.5, 2.6)
    for axes, metric in zip(row, metrics, strict=True):
        found = [mean for step in rows.values() if (mean := step.metrics[metric])]
        axes.plot([mean.value for mean in found], "o-", color=BLUE, label="The paper's method")
        places, values = zip(
            *((place, run) for place, mean in enumerate(found) for run in mean.runs), strict=True
        )
        axes.plot(places, values, "x", color=GREY, zorder=1, label="Each seed")
        if own := project.metrics[metric]:
            axes.axhline(own.value, color=ORANGE, linestyle="--", label=PROJECT)
        axes.set_xticks(range(len(rows)), list(rows), size=8 if len(rows) <= 10 else 6)
        axes.set(title=METRIC_NAMES[metric], xlabel=study.swept)
        axes.yaxis.set_major_locator(MaxNLocator(5))
        axes.ticklabel_format(axis="y", useOffset=False, style="plain")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    caption = f"{study.title}. The axes do not start at 0; the differences have the intervals."
    return Chart(f"sweep_{name}", caption, figure)


def competence(overlap: Overlap, tasks: Sequence[str]) -> Chart:
    figure = heat_map(
        overlap.competence, tasks, rows="Expert", columns="Tested on", scale="Accuracy (%)"
    )
    return Chart("competence", "Each expert alone, on each task's test questions.", figure)


def shared_answers(overlap: Overlap, tasks: Sequence[str]) -> Chart:
    figure = heat_map(overlap.shared_answers, tasks, rows="Task", columns="Task", scale="Answers")
    return Chart("answer_overlap", "Distinct training answers that two tasks share.", figure)
