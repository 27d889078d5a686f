"""The `tables` stage: the cells, expert by task, that neither the workspace nor the store holds."""

from collections.abc import Sequence
from functools import cache, lru_cache

from cvqa.core.batching import chunks
from cvqa.experts.cells import compute_cells
from cvqa.experts.expert import class_digest, load_expert
from cvqa.experts.task import task_digest
from cvqa.pipeline.estimate import announce
from cvqa.pipeline.project import Project
from cvqa.pipeline.workers import Workers
from cvqa.storage import kinds, layout
from cvqa.storage.store import StoreEntry

_EXPERTS_IN_A_JOB = 10  # They share the reading of a task, and hold their cells until its end.


def cell_entries(project: Project, task: str, experts: Sequence[str]) -> dict[str, StoreEntry]:
    params, rows = project.params, layout.task_file(task)
    contents = cache(lambda backbone: task_digest(rows, layout.features_file(task, backbone)))
    entries = {}
    for expert in experts:
        config = params.expert_config(expert)
        entries[expert] = kinds.CELLS.entry(
            _expert_digest(project, expert),
            config.model_dump(exclude={"backbone"}),
            class_digest(config),
            project.identity(config.backbone),
            contents(config.backbone),
            [params.expert.reserved_share, params.tables.train_rows, params.tables.top_logits],
        )
    return entries


def write_cells(workers: Workers) -> int:
    """Gives the number that were computed."""
    project = workers.project
    tasks, missing = project.params.stream.tasks, dict[tuple[str, str], StoreEntry]()
    for task in tasks:
        retired = project.retired(task)
        for expert, entry in cell_entries(project, task, tasks).items():
            kept = retired and retired.restore_cell(expert, _expert_digest(project, expert))
            if not (kept or entry.restore(layout.cell_file(expert, task))):
                missing[expert, task] = entry
    for backbone in project.backbones:
        own = [c for c in missing if project.params.expert_config(c[0]).backbone == backbone]
        if not own:
            continue
        announce(workers, backbone, [], own)
        if project.params.compute.ray:  # Or several workers would each run the trunk for a task.
            workers.map(_encode, sorted({(backbone, task) for _, task in own}), "States", "task")
        jobs = [
            (backbone, task, experts)
            for task in tasks
            for experts in chunks([e for e, asked in own if asked == task], _EXPERTS_IN_A_JOB)
        ]
        workers.map(_fill, jobs, "Tables", "job")
    for cell, entry in missing.items():
        entry.deliver(layout.cell_file(*cell))
    return len(missing)


def _encode(project: Project, backbone: str, task: str) -> None:
    project.task(task, backbone)


def _fill(project: Project, backbone: str, task: str, names: Sequence[str]) -> None:
    params, model = project.params, project.cache(backbone).backbone
    experts = [load_expert(layout.EXPERTS / e, params.expert_config(e), model) for e in names]
    # Each expert takes the proposals or leaves them.
    opened = project.task(task, backbone, params.expert.model_copy(update={"use_proposals": True}))
    entries = cell_entries(project, task, names)
    for name, expert, cell in zip(
        names, experts, compute_cells(experts, opened, params.tables), strict=True
    ):
        entries[name].write_table(
            cell,
            expert=_expert_digest(project, name),
            precision=str(model.precision).removeprefix("torch."),
            **expert.vocabulary.to_record(),
        )


@lru_cache(maxsize=1024)
def _expert_digest(project: Project, expert: str) -> str:
    return layout.expert_digest(layout.EXPERTS / expert)
