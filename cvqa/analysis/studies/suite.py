"""Running the chosen studies: each row's metrics, and its paired differences."""

from collections.abc import Sequence

from cvqa.analysis.measures import difference, level
from cvqa.analysis.params import StudyParams
from cvqa.analysis.studies.claims import judge_claims
from cvqa.analysis.studies.overlap import find_overlap
from cvqa.analysis.studies.plans import PLANS, StudyPlan
from cvqa.analysis.studies.results import PROJECT, Study, StudyResults, StudyRow
from cvqa.analysis.studies.runs import RouterRuns, RouterVariant
from cvqa.core.progress import track
from cvqa.routing.tables import Tables

_TASK_METRICS = ("micro_accuracy", "forgetting", "ece", "router_entropy", "task_id_accuracy")
_METRICS = ("macro_accuracy", *_TASK_METRICS)


def run_studies(
    tables: Tables, tasks: Sequence[str], project: RouterVariant, params: StudyParams
) -> StudyResults:
    runs, chosen = RouterRuns(tables, tasks, project, params), params.chosen
    return StudyResults(
        seeds=runs.seeds,
        orders=runs.orders if "orders" in chosen else [runs.tasks],
        comparisons={name: _carry_out(PLANS[name](runs), runs) for name in chosen if name in PLANS},
        claims=judge_claims(runs) if "claims" in chosen else {},
        overlap=find_overlap(runs) if "overlap" in chosen else None,
    )


def _carry_out(plan: StudyPlan, runs: RouterRuns) -> Study:
    repeat = runs.over_orders if plan.over_orders else runs.over_seeds
    entries = track(plan.entries.items(), plan.title, "row")
    found = {label: repeat(variant) for label, (variant, _) in entries}
    scopes: Sequence[str | None] = runs.tasks if plan.by_task else [None]
    metrics = _TASK_METRICS if plan.by_task else _METRICS
    rows = [
        StudyRow(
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
    return Study(title=plan.title, caption=_caption(plan, runs), swept=plan.swept, rows=rows)


def _caption(plan: StudyPlan, runs: RouterRuns) -> str:
    count = len(runs.orders if plan.over_orders else runs.seeds)
    unit = "task order" if plan.over_orders else "router seed"
    repeats = f"Means over {count} {unit}s." if count > 1 else f"One {unit}."
    memory = f" and a buffer of {runs.paper.router.buffer:,}" * (plan.swept != "router.buffer")
    return (
        f"{plan.about} {repeats} “{PROJECT}” is the configuration in params.yaml. The others "
        f"have the paper's router and aggregation, with no task-ID anchor and no calibrator, on "
        f"this project's experts{memory}. ECE is raw in every row: before any calibrator."
    )
