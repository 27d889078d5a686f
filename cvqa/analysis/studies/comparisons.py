"""Carrying out a plan: each row's metrics, and its paired differences."""

from collections.abc import Sequence

from cvqa.analysis.studies.measures import Measures
from cvqa.analysis.studies.plans import Plan
from cvqa.analysis.studies.results import PROJECT, Comparison, Row
from cvqa.analysis.studies.runs import Runs
from cvqa.core.progress import track
from cvqa.metrics.bootstrap import Estimate, estimate

_TASK_METRICS = ("micro_accuracy", "forgetting", "ece", "router_entropy", "task_id_accuracy")
_METRICS = ("macro_accuracy", *_TASK_METRICS)


def compare(plan: Plan, runs: Runs) -> Comparison:
    repeat = runs.over_orders if plan.over_orders else runs.over_seeds
    entries = track(plan.entries.items(), plan.title, "row")
    found = {label: repeat(variant) for label, (variant, _) in entries}
    scopes: Sequence[str | None] = runs.tasks if plan.by_task else [None]
    metrics = _TASK_METRICS if plan.by_task else _METRICS
    rows = [
        Row(
            label=label,
            task=task,
            settings=variant.settings(runs.project),
            metrics={name: level(found[label], name, task) for name in metrics},
            against=against,
            differences={
                name: difference(found[label], found[against], name, task)
                for name in metrics
                if against
            },
        )
        for task in scopes
        for label, (variant, against) in plan.entries.items()
    ]
    return Comparison(title=plan.title, caption=_caption(plan, runs), swept=plan.swept, rows=rows)


def level(runs: Sequence[Measures], metric: str, task: str | None = None) -> Estimate | None:
    return estimate([run[task][metric] for run in runs])


def difference(
    a: Sequence[Measures], b: Sequence[Measures], metric: str, task: str | None = None
) -> Estimate | None:
    """a - b, paired by run and by resample."""
    return estimate([x[task][metric] - y[task][metric] for x, y in zip(a, b, strict=True)])


def _caption(plan: Plan, runs: Runs) -> str:
    count = len(runs.orders if plan.over_orders else runs.seeds)
    unit = "task order" if plan.over_orders else "router seed"
    repeats = f"Means over {count} {unit}s." if count > 1 else f"One {unit}."
    memory = f" and a buffer of {runs.paper.router.buffer:,}" * (plan.swept != "router.buffer")
    return (
        f"{plan.about} {repeats} “{PROJECT}” is the configuration in params.yaml. The others "
        f"have the paper's router and aggregation, with no task-ID anchor and no calibrator, on "
        f"this project's experts{memory}."
    )
