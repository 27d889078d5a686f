"""The tables and figures of the studies."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from cvqa.analysis.studies.results import PROJECT, Claim, Overlap, Study, StudyResults, StudyRow
from cvqa.report.drawing import BLUE, GREY, ORANGE, Chart, deferred, heat_map, panels
from cvqa.report.evidence import Evidence
from cvqa.report.publishing import Chapter, Part
from cvqa.report.table import METRIC_NAMES, RAW_ECE, Cell, Table, number, with_interval, with_spread

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NAMES = METRIC_NAMES | {"ece": RAW_ECE}
_OUTCOMES = {
    "wins": "Wins",
    "ties": "Ties",
    "losses": "Losses",
    "expected_wins": "Wins by expected score",
}
_SWEPT_METRICS = ("micro_accuracy", "forgetting", "ece", "router_entropy")


def chapter(evidence: Evidence) -> Chapter:
    results, tasks = evidence.studies, evidence.tasks
    parts: list[Part] = [_claims(results.claims)] if results.claims else []
    for name, study in results.comparisons.items():
        parts.append(_levels(name, study))
        if study.swept:
            parts.append(_sweep(name, study))
        parts.append(_differences(name, study))
    if overlap := results.overlap:
        parts += [
            _non_native(overlap),
            *_competence(overlap, tasks),
            *_shared_answers(overlap, tasks),
        ]
    if (settings := _settings(results)).rows:
        parts.append(settings)
    return Chapter("Studies", parts)


def _claims(found: Mapping[str, Claim]) -> Table:
    rows: list[list[Cell]] = [
        [
            claim.claim,
            claim.verdict,
            with_interval(claim.estimate, claim.metric, signed=claim.metric != "share"),
            claim.rule,
            claim.detail,
        ]
        for claim in found.values()
    ]
    caption = (
        "A claim held if its whole 95% interval and every router seed meet the rule, and did not "
        "hold if none of them does. These use the paper's router and aggregation, with no task-ID "
        "anchor and no calibrator, on this project's experts."
    )
    columns = ["Claim", "Verdict", "Estimate", "Rule", "Detail"]
    return Table("claims", "The paper's claims on this data", caption, columns, rows)


def _levels(name: str, study: Study) -> Table:
    if study.rows[0].task:
        return _levels_by_task(name, study)
    rows: list[list[Cell]] = [
        [row.label, *(with_spread(row.metrics[metric], metric) for metric in _NAMES)]
        for row in study.rows
    ]
    several = any(found and found.spread is not None for found in study.rows[0].metrics.values())
    caption = study.caption + " ± is the standard deviation over the runs." * several
    columns = [study.swept or "Configuration", *_NAMES.values()]
    return Table(f"study_{name}", study.title, caption, columns, rows)


def _levels_by_task(name: str, study: Study) -> Table:
    shown = [
        (label, metric)
        for metric in ("micro_accuracy", "ece", "task_id_accuracy")
        for label in dict.fromkeys(row.label for row in study.rows)
        # The oracle's is 100, and pooling does not change the router's first choice.
        if metric != "task_id_accuracy" or label not in ("Oracle", "Pooled")
    ]
    rows: list[list[Cell]] = []
    for task, group in groupby(study.rows, key=lambda row: row.task):
        by_label = {row.label: row for row in group}
        found = ((by_label[label].metrics[metric], metric) for label, metric in shown)
        rows.append(
            [task, *(number(mean.value, metric) if mean else None for mean, metric in found)]
        )
    columns = ["Task", *(f"{_NAMES[metric]}: {label}" for label, metric in shown)]
    return Table(f"study_{name}", study.title, study.caption, columns, rows)


def _sweep(name: str, study: Study) -> Chart:
    caption = f"{study.title}. The axes do not start at 0; the differences have the intervals."
    return Chart(f"sweep_{name}", caption, _draw_sweep(study))


@deferred
def _draw_sweep(study: Study) -> "Figure":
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
        axes.set(title=_NAMES[metric], xlabel=study.swept)
        axes.locator_params("y", nbins=5, steps=None)
        axes.ticklabel_format(axis="y", useOffset=False, style="plain")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper center", ncols=3)
    return figure


def _differences(name: str, study: Study) -> Table:
    compared = [row for row in study.rows if row.against]
    metrics = [metric for metric in _NAMES if metric in compared[0].differences]
    rows: list[list[Cell]] = [
        [
            _label(row),
            row.against,
            *(with_interval(row.differences[metric], metric, signed=True) for metric in metrics),
        ]
        for row in compared
    ]
    caption = f"Differences with paired 95% intervals, resampled by image. {study.caption}"
    columns = [study.swept or "Configuration", "Minus", *(_NAMES[m] for m in metrics)]
    return Table(
        f"study_{name}_differences",
        f"{study.title}: differences",
        caption,
        columns,
        rows,
        folded=True,
    )


def _non_native(overlap: Overlap) -> Table:
    rows: list[list[Cell]] = [
        [task, *(with_interval(shares[outcome]) for outcome in _OUTCOMES)]
        for task, shares in (overlap.non_native_by_task | {"All tasks": overlap.non_native}).items()
    ]
    caption = (
        "The best other expert against the task's own, in percent of test questions, by the score "
        "of each one's top answer. Equal scores tie, even at 0. The best is picked with "
        "hindsight, so wins bound what a router could gain."
    )
    return Table("non_native", "Non-native experts", caption, ["Task", *_OUTCOMES.values()], rows)


def _competence(overlap: Overlap, tasks: Sequence[str]) -> Iterator[Part]:
    figure = heat_map(
        overlap.competence, tasks, rows="Expert", columns="Tested on", scale="Accuracy (%)"
    )
    yield Chart("competence", "Each expert alone, on each task's test questions.", figure)
    caption = "Each expert's accuracy on each task's test questions."
    rows = _matrix(overlap.competence, tasks, "percent")
    yield Table(
        "competence", "Cross-task competence", caption, ["Expert", *tasks], rows, folded=True
    )


def _shared_answers(overlap: Overlap, tasks: Sequence[str]) -> Iterator[Part]:
    figure = heat_map(overlap.shared_answers, tasks, rows="Task", columns="Task", scale="Answers")
    yield Chart("answer_overlap", "Distinct training answers that two tasks share.", figure)
    caption = "The number of distinct training answers that two tasks share."
    rows = _matrix(overlap.shared_answers, tasks, "count")
    yield Table("answer_overlap", "Answer overlap", caption, ["Task", *tasks], rows, folded=True)


def _settings(results: StudyResults) -> Table:
    rows = {
        (study.title, row.label): " ".join(["dvc exp run", *map(_option, row.settings.items())])
        for study in results.comparisons.values()
        for row in study.rows
        if row.settings
    }
    caption = (
        "Each command repeats the first run of a row. The oracle's figures are under "
        "oracle in metrics.json."
    )
    columns = ["Study", "Row", "Command"]
    lines = [[*names, command] for names, command in rows.items()]
    return Table("study_settings", "Each row alone", caption, columns, lines, folded=True)


def _matrix(values: Sequence[Sequence[float]], tasks: Sequence[str], kind: str) -> list[list[Cell]]:
    return [
        [task, *(number(value, kind) for value in row)]
        for task, row in zip(tasks, values, strict=True)
    ]


def _label(row: StudyRow) -> str:
    return f"{row.task}: {row.label}" if row.task else row.label


def _option(setting: tuple[str, object]) -> str:
    key, value = setting
    # Text values are all plain words, which need no quotes.
    text = json.dumps(value, separators=(",", ":")).replace('"', "")
    return "-S " + shlex.quote(f"++{key}={text}")  # params.yaml may not have the key.
