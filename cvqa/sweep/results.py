"""A sweep's tidy table, and the table for a paper that is made from it."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from scipy import stats

from cvqa.analysis.comparison.results import HEADLINE
from cvqa.core.escaping import spreadsheet_text
from cvqa.data.parsing.records import count
from cvqa.metrics.columns import rounded
from cvqa.report.formats import FORMATS
from cvqa.report.table import METRIC_NAMES, Cell, Number, Table, digits_of
from cvqa.storage import layout
from cvqa.storage.files import write_json, write_text
from cvqa.sweep.experiments import Experiment
from cvqa.sweep.grid import shown

_HIGHER_IS_BETTER = ("micro_accuracy", "macro_accuracy")
_DIFFERENCES = "Differences are from the first row"
_OF_A_RUN = ["seed", "order", "experiment", *HEADLINE]


def tidy_table(experiments: Sequence[Experiment]) -> pd.DataFrame:
    """A row for each method in each experiment."""
    rows = []
    for experiment in experiments:
        trial = experiment.trial
        found = {
            trial.method: experiment.read(layout.METRICS),
            **experiment.read(layout.COMPARISON),
        }
        point = {key: shown(value) for key, value in trial.point.items()}
        run = {"seed": trial.seed, "order": ",".join(trial.order), "experiment": experiment.name}
        for method, metrics in found.items():
            rows.append({"method": method, **point, **run, **{k: metrics[k] for k in HEADLINE}})
    return pd.DataFrame(rows).astype(dict.fromkeys(HEADLINE, float))


def paper_table(runs: pd.DataFrame, name: str) -> Table:
    """Differences are from the first row."""
    keys = [column for column in runs.columns if column not in _OF_A_RUN]
    groups = runs.groupby(keys, sort=False)
    means, spreads = groups[list(HEADLINE)].mean(), groups[list(HEADLINE)].std()
    best = {m: means[m].max() if m in _HIGHER_IS_BETTER else means[m].min() for m in HEADLINE}
    seeds, orders = runs["seed"].nunique(), runs["order"].nunique()
    # The orders of one seed share their experts, so they are not independent runs.
    unit = "seed" if seeds > 1 else "order"
    rows: list[list[Cell]] = []
    reference = None
    for place, (labels, own) in enumerate(groups):
        by_unit = own.groupby(unit)[list(_HIGHER_IS_BETTER)].mean()
        reference = by_unit if reference is None else reference
        levels = [
            _level(m, means[m].iloc[place], spreads[m].iloc[place], best[m]) for m in HEADLINE
        ]
        gaps = [_difference(by_unit[m] - reference[m]) if place else None for m in by_unit]
        rows.append([*labels, *levels, *gaps])
    caption = (
        f"Mean ± standard deviation over {count(seeds, 'seed')} and {count(orders, 'task order')}. "
        "ECE is calibrated, except in runs with aggregate.calibrate off, where it is raw. "
        f"The best mean is in bold. {_DIFFERENCES}"
    )
    caption += f", paired, with a 95% t-interval over {unit}s." if seeds * orders > 1 else "."
    columns = ["Method", *keys[1:], *(METRIC_NAMES[metric] for metric in HEADLINE)]
    return Table(name, "Sweep", caption, [*columns, "Accuracy diff.", "Macro diff."], rows)


def write_sweep(runs: pd.DataFrame, folder: Path) -> Table:
    table = paper_table(runs, folder.name)
    keys = [column for column in runs.columns if column not in _OF_A_RUN]
    means = runs.groupby(keys, sort=False)[list(HEADLINE)].mean().reset_index()
    # File by file, since the folder may hold the user's own too.
    inert = runs.assign(**{key: runs[key].map(spreadsheet_text) for key in keys})
    write_text(folder / "runs.csv", inert.to_csv(index=False, lineterminator="\n"))
    for suffix, write in FORMATS.items():
        parts = _page_wide(table, len(keys)) if suffix == "tex" else [table]
        write_text(folder / f"table.{suffix}", "\n".join(map(write, parts)))
    write_json(folder / "means.json", dict(_named(row, keys) for _, row in means.iterrows()))
    return table


def _page_wide(table: Table, labels: int) -> Iterator[Table]:
    """The means, and then any differences, since a portrait page cannot hold both abreast."""
    end, (means, _, gaps) = labels + len(HEADLINE), table.caption.partition(f" {_DIFFERENCES}")
    yield Table(table.name, table.title, means, table.columns[:end], [r[:end] for r in table.rows])
    header, first, *rest = ([*row[:labels], *row[end:]] for row in (table.columns, *table.rows))
    if rest:
        caption = f"Differences from {', '.join(map(str, first[:labels]))}{gaps}"
        yield Table(f"{table.name}-differences", table.title, caption, list(map(str, header)), rest)


def _named(row: Mapping[str, Any], keys: Sequence[str]) -> tuple[str, dict[str, Any]]:
    label = ", ".join([row["method"], *(f"{key}={row[key]}" for key in keys[1:])])
    return label, rounded({m: None if pd.isna(row[m]) else row[m] for m in HEADLINE})


def _level(metric: str, mean: float, spread: float, best: float) -> Number | None:
    if pd.isna(mean):
        return None
    digits = digits_of(metric)
    ties = f"{mean:z.{digits}f}" == f"{best:z.{digits}f}"
    return Number(mean, digits, spread=None if pd.isna(spread) else spread, bold=ties)


def _difference(gaps: pd.Series) -> Number:
    if len(gaps) < 2:
        return Number(gaps.mean(), 1, signed=True)
    margin = stats.t.ppf(0.975, len(gaps) - 1) * gaps.sem()
    return Number(gaps.mean(), 1, signed=True, low=gaps.mean() - margin, high=gaps.mean() + margin)
