"""The figures that set the project's model beside the baselines."""

from collections.abc import Sequence

import numpy as np
from matplotlib.ticker import MaxNLocator

from cvqa.analysis.comparison.results import Details, Scores
from cvqa.analysis.comparison.sweeps import Sweep
from cvqa.metrics.columns import Floats
from cvqa.report.comparison_tables import (
    COLUMN_NAMES,
    OURS,
    file_stem,
    labelled,
    tail_rule,
    value_text,
)
from cvqa.report.drawing import BLUE, GREY, ORANGE, Chart, panels, shortened

_METRICS = ("micro_accuracy", "tail_accuracy", "forgetting", "ece")


def comparison(details: Details, names: Sequence[str]) -> Chart:
    rows = labelled(details, names)
    rivals = {name for name in names if details.baselines[name].run.continual}
    rows.sort(key=lambda row: -_ends([row[1]], "micro_accuracy")[0, 0])
    inks = [
        ORANGE if found is details.ours else BLUE if label in rivals else GREY
        for label, found in rows
    ]
    metrics, places = _defined(details), np.arange(len(rows))
    figure, row = panels(len(metrics), 2.4, 0.8 + 0.22 * len(rows), sharey=True)
    for axes, metric in zip(row, metrics, strict=True):
        value, low, high = _ends([found for _, found in rows], metric)
        axes.hlines(places, low, high, colors=inks, linewidth=1.2)
        fills = ["white" if ink == GREY else ink for ink in inks]
        axes.scatter(value, places, 22, fills, edgecolors=inks, zorder=3)
        axes.axvline(value[inks.index(ORANGE)], color=ORANGE, linestyle="--", linewidth=0.8)
        axes.set_title(COLUMN_NAMES[metric])
        axes.xaxis.set_major_locator(MaxNLocator(4))
        axes.grid(axis="y", color="0.92")
        axes.set_axisbelow(True)
        axes.tick_params(axis="y", length=0)
    row[0].set_yticks(places, [shortened(label, 32) for label, _ in rows])
    row[0].set_ylim(len(rows) - 0.5, -0.5)
    caption = (
        "Each method with its 95% interval, by accuracy. The dashed line is cvqa; open dots are "
        "not continual learners. Intervals may overlap where the paired lead is clear. "
        f"{tail_rule(details)}"
    )
    return Chart("comparison", caption, figure)


def sweep(details: Details, swept: Sweep) -> Chart:
    found = [details.baselines[name] for name in swept.points.values()]
    metrics, places = _defined(details), np.arange(len(found))
    figure, row = panels(len(metrics), 2.4, 2.6)
    for axes, metric in zip(row, metrics, strict=True):
        value, low, high = _ends(found, metric)
        axes.plot(places, value, "o-", color=BLUE, label=swept.method)
        axes.vlines(places, low, high, color=BLUE, linewidth=1)
        axes.axhline(_ends([details.ours], metric)[0, 0], color=ORANGE, linestyle="--", label=OURS)
        axes.set_xticks(places, [*map(value_text, swept.points)], size=8 if len(found) < 7 else 6)
        axes.set(title=COLUMN_NAMES[metric], xlabel=swept.setting)
        axes.yaxis.set_major_locator(MaxNLocator(5))
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    caption = (
        f"Sweep of {swept.method}.{swept.setting}, with 95% intervals. Values are drawn at even "
        f"steps, and cvqa keeps its own settings. {tail_rule(details)}"
    )
    return Chart(file_stem(swept), caption, figure)


def _defined(details: Details) -> list[str]:
    return [metric for metric in _METRICS if details.ours.metrics[metric]]


def _ends(rows: Sequence[Scores], metric: str) -> Floats:
    """Values, lows and highs, (3, rows). What is undefined is NaN, and so is not drawn."""
    found = (row.metrics[metric] for row in rows)
    return np.array([(e.value, e.low, e.high) if e else (None,) * 3 for e in found], float).T
