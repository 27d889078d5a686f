"""Fill the cells, expert by task, that neither the workspace nor the store holds."""

from cvqa.core.batching import chunks
from cvqa.pipeline.jobs.announcing import announce
from cvqa.pipeline.jobs.cells import CellWork
from cvqa.pipeline.jobs.task_sources import task_source
from cvqa.pipeline.jobs.workers import Workers
from cvqa.pipeline.project.sections import read_tasks
from cvqa.storage import layout
from cvqa.storage.parquet import read_notes
from cvqa.storage.pruning import keep_only

_EXPERTS_IN_A_JOB = 10  # They share the reading of a task, and hold their cells until its end.


def main() -> None:
    tasks = read_tasks()
    work = CellWork(read_notes(layout.features_file(tasks[0]))["revision"])
    missing = [
        (expert, task) for task in tasks for expert in tasks if not found(expert, task, work)
    ]
    with Workers() as workers:
        if missing:
            announce(work, workers, [], missing)
        if work.compute.ray:
            workers.run(work.prepare, sorted({(task,) for _, task in missing}), "States", "task")
        jobs = [
            (experts, task)
            for task in tasks
            for experts in chunks([e for e, own in missing if own == task], _EXPERTS_IN_A_JOB)
        ]
        workers.run(work.fill, jobs, "Tables", "job")
    for expert, task in missing:
        work.entry(expert, task).deliver(layout.cell_file(expert, task))
    keep_only(layout.TABLES, tasks)
    for expert in tasks:
        keep_only(layout.TABLES / expert, [f"{task}.parquet" for task in tasks])
    print(f"Computed {len(missing)} of {len(tasks) ** 2} cells.")


def found(expert: str, task: str, work: CellWork) -> bool:
    if task_source(task).restore_cell(expert, work.experts[expert]):
        return True
    return work.entry(expert, task).restore(layout.cell_file(expert, task))
