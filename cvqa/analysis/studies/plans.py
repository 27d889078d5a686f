"""The rows of each study that compares variants."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from cvqa.analysis.studies.results import PROJECT
from cvqa.analysis.studies.runs import PAPER_ENTROPY, PAPER_TOP_K, RouterRuns, RouterVariant

_EVERY_K_UP_TO = 10

Entries = dict[str, tuple[RouterVariant, str | None]]
"""Each row's label, its variant, and the label of the row that it is compared with."""


@dataclass(frozen=True)
class StudyPlan:
    title: str
    about: str
    entries: Entries
    swept: str | None = None
    by_task: bool = False
    over_orders: bool = False


def routers(runs: RouterRuns) -> StudyPlan:
    hard = runs.paper.but(top_k=1)
    variants = {
        "Oracle": replace(runs.paper, oracle=True),
        "Task-ID": hard.but(kind="task_id"),
        "Autoencoder": hard.but(kind="autoencoder"),
        "Prototype": hard.but(kind="prototype", inputs=runs.project.router.inputs),
        "Utility": hard.but(entropy=0.0),
        "Utility + entropy": hard,
        "Utility + entropy, pooled": runs.paper,
    }
    about = (
        "One expert answers, except where pooled. The oracle is told the task. "
        "Prototypes are of this project's router inputs; the paper's routers read the question."
    )
    return StudyPlan("Routers", about, _against("Task-ID", variants, runs))


def components(runs: RouterRuns) -> StudyPlan:
    variants = {
        label + suffix: variant.but(top_k=k)
        for label, variant in _objectives(runs).items()
        for suffix, k in (("", 1), (", pooled", PAPER_TOP_K))
    }
    about = "Utility routing, the entropy bonus and pooling, added one at a time."
    return StudyPlan("Components", about, _against("Task-ID", variants, runs))


def per_task(runs: RouterRuns) -> StudyPlan:
    variants = {
        "Oracle": replace(runs.paper, oracle=True),
        "Hard": runs.paper.but(top_k=1),
        "Pooled": runs.paper,
    }
    about = "The task's own expert, the router's first choice, and the pooled experts."
    return StudyPlan("Each task", about, _against("Oracle", variants, runs), by_task=True)


def scaling(runs: RouterRuns) -> StudyPlan:
    entries: Entries = {}
    for label, (variant, _) in components(runs).entries.items():
        if label != PROJECT:
            entries[label] = variant, None
            entries[f"{label}, scaled"] = variant.but(scaling="vector"), label
    entries[PROJECT] = runs.project, list(entries)[-1]
    about = "Scaled rows give each expert vector scaling, fitted on its own validation rows."
    return StudyPlan("Vector scaling", about, entries)


def entropy(runs: RouterRuns) -> StudyPlan:
    values = sorted({*runs.params.entropies, PAPER_ENTROPY})
    variants = {str(value): runs.paper.but(entropy=value) for value in values}
    entries = _against(str(PAPER_ENTROPY), variants, runs)
    return StudyPlan("Entropy bonus", "Rows are values of lambda.", entries, "router.entropy")


def top_k(runs: RouterRuns) -> StudyPlan:
    most = len(runs.tasks)
    values = [k for k in range(1, most) if k <= _EVERY_K_UP_TO or k % _EVERY_K_UP_TO == 0]
    entries = _against("1", {str(k): runs.paper.but(top_k=k) for k in (*values, most)}, runs)
    return StudyPlan("Experts pooled", "Rows are values of k.", entries, "aggregate.top_k")


def buffer(runs: RouterRuns) -> StudyPlan:
    variants = {}
    for size in sorted({*runs.params.buffers, runs.paper.router.buffer}):
        holds_all = runs.holds_all_rows(size)
        variants["all" if holds_all else str(size)] = runs.paper.but(buffer=size)
        if holds_all:
            break
    about = "Rows are the numbers of rows kept from earlier tasks."
    return StudyPlan(
        "Buffer size", about, _against(list(variants)[-1], variants, runs), "router.buffer"
    )


def orders(runs: RouterRuns) -> StudyPlan:
    variants = {
        "Task-ID, pooled": runs.paper.but(kind="task_id"),
        "Utility + entropy, pooled": runs.paper,
    }
    entries = _against("Utility + entropy, pooled", variants, runs)
    about = "The same experts, met in different orders."
    return StudyPlan("Task orders", about, entries, over_orders=True)


PLANS: dict[str, Callable[[RouterRuns], StudyPlan]] = {
    plan.__name__: plan
    for plan in (routers, components, per_task, scaling, entropy, top_k, buffer, orders)
}


def _objectives(runs: RouterRuns) -> dict[str, RouterVariant]:
    return {
        "Task-ID": runs.paper.but(kind="task_id"),
        "Utility": runs.paper.but(entropy=0.0),
        "Utility + entropy": runs.paper,
    }


def _against(reference: str, variants: Mapping[str, RouterVariant], runs: RouterRuns) -> Entries:
    """Add the project's own configuration, and compare every row with one."""
    return {
        label: (variant, None if label == reference else reference)
        for label, variant in {**variants, PROJECT: runs.project}.items()
    }
