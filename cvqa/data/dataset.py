"""Read data as the pipeline does. Building a stream and `cvqa check` both start here."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from cvqa.data.formats import FORMATS
from cvqa.data.image_check import attach_images
from cvqa.data.params import StreamParams
from cvqa.data.reading import read_files
from cvqa.data.records import BadRow, Log, count, quote
from cvqa.data.splits import assign_splits, describe_shared, shared_images, why_unusable
from cvqa.data.tasks import Task, group_by_task, withhold_novel_group
from cvqa.errors import CvqaError


@dataclass
class Dataset:
    tasks: dict[str, Task]
    log: Log
    formats: list[str]
    questions: int  # sound rows, whether or not a task took them
    shared_images: int
    unusable: dict[str, str]  # task id to the reason
    faults: list[str]  # what else stops the stream from being built, bad rows aside

    @property
    def vqa_v2(self) -> bool:
        return any(FORMATS[name].vqa_v2 for name in self.formats)


def load_dataset(
    params: StreamParams, wanted: list[str] | None, *, scratch: Path | None
) -> Dataset:
    """Read the `wanted` tasks, or all. Images are opened only if there is a `scratch` folder,
    which receives those that data files hold."""
    log = Log()
    files = read_files(params, log, scratch)
    tasks = group_by_task(files, params, log)
    faults = []
    if wanted is not None:
        faults += _select(tasks, wanted, log)
        tasks = {name: tasks[name] for name in wanted if name in tasks}
    for task in tasks.values():
        _reject_repeated_ids(task, log)
    _identify_images(tasks, log, opened=scratch is not None)
    stated = {name for name, task in tasks.items() if any(r.split for r in task.records)}
    assign_splits(tasks, params, log)
    withhold_novel_group(tasks, params, log)

    shared = shared_images(tasks)
    if shared and params.allow_shared_images:
        log.warn(
            f"The data's own splits share {count(len(shared), 'image')}, so scores are higher "
            "than they would be on new images."
        )
    elif shared:
        faults.append(describe_shared(shared))
    reasons = {name: why_unusable(name, task, name not in stated) for name, task in tasks.items()}
    return Dataset(
        tasks=tasks,
        log=log,
        formats=list(dict.fromkeys(file.format for file in files)),
        questions=sum(len(task.records) for task in tasks.values()) + log.left_out.total(),
        shared_images=len(shared),
        unusable={name: reason for name, reason in reasons.items() if reason},
        faults=faults,
    )


def require_usable(dataset: Dataset, params: StreamParams) -> None:
    """Raise everything that is wrong at once."""
    if dataset.log.problems and not params.skip_bad_rows:
        raise CvqaError("\n".join([*dataset.faults, str(dataset.log.bad_rows_error())]))
    if reasons := [*dataset.faults, *dataset.unusable.values()]:
        raise CvqaError("\n".join(reasons))


def _select(tasks: dict[str, Task], wanted: list[str], log: Log) -> list[str]:
    for name, task in tasks.items():
        if name not in wanted:
            log.left_out[f"task {name} is not in stream.tasks"] += len(task.records)
    absent = [name for name in wanted if name not in tasks]
    if not absent:
        return []
    present = ", ".join(
        name if name == task.label else f"{name} ({quote(task.label)})"
        for name, task in tasks.items()
    )
    return [
        f"stream.tasks lists {', '.join(absent)}, but the data has no such rows. "
        f"Its tasks are: {present or 'none'}."
    ]


def _reject_repeated_ids(task: Task, log: Log) -> None:
    """Reject every row that shares its id, since keeping the first would depend on row order."""
    uses = Counter(record.id for record in task.records)
    kept = []
    for record in task.records:
        if record.id is None or uses[record.id] == 1:
            kept.append(record)
        else:
            cause = (
                f"its id {quote(record.id)} is used {uses[record.id]} times in its task "
                "(to ignore the data's ids, set stream.columns.id to '')"
            )
            log.reject_record(record, BadRow("repeated id", cause))
    task.records = kept


def _identify_images(tasks: dict[str, Task], log: Log, *, opened: bool) -> None:
    records = [record for task in tasks.values() for record in task.records]
    if not opened:
        for record in records:
            record.image = record.image or record.image_name
        return
    sound = set(map(id, attach_images(records, log)))
    for task in tasks.values():
        task.records = [record for record in task.records if id(record) in sound]
