"""Train, validation and test splits that are a function of each image and nothing else."""

from collections import Counter, defaultdict
from functools import lru_cache

from cvqa.core.hashing import fraction
from cvqa.data.notices import notice
from cvqa.data.params import StreamParams
from cvqa.data.parsing.records import BadRow, Log, Record, count, quote
from cvqa.data.tasks.grouping import TaskRecords

SPLITS = ("train", "val", "test")


def assign_splits(tasks: dict[str, TaskRecords], params: StreamParams, log: Log) -> set[str]:
    """Keep the splits that a task has, make those it lacks, and name the tasks cut wholly here.

    Other tasks never change a row's split. They only decide whether a task that lacks a split was
    published that way, or is too small to have any of its rows.
    """
    stated = {name: _stated_splits(task, log) for name, task in tasks.items()}
    anywhere = set().union(*stated.values())
    settled = {r.image for name in tasks if "val" in stated[name] for r in tasks[name].records}
    train_share = 1 - params.val_share - params.test_share
    cut = set()
    for name, task in tasks.items():
        own = stated[name]
        if not own or len(anywhere) == 1:
            if own:
                log.warn(
                    notice(
                        "The data is all of one split, so it was cut into splits by image.",
                        f"The data is all {min(own)} data, so it was cut into splits by image.",
                    )
                )
            cut.add(name)
            for record in task.records:
                draw = _draw(record.image)
                held_out = "val" if draw < 1 - params.test_share else "test"
                record.split = "train" if draw < train_share else held_out
        elif own == {"train", "val"} and "test" not in anywhere:
            log.warn(notice("The data has no test split, so its val split is used for testing."))
            _carve_val(task, train_share / (1 - params.test_share), log)
        elif own == {"train", "test"} and settled.isdisjoint(r.image for r in task.records):
            _carve_val(task, train_share / (1 - params.test_share), log)
    return cut


def assign_training_splits(task: TaskRecords, params: StreamParams, log: Log) -> None:
    """Make every row a training or validation row, but for a test split beside other splits."""
    stated = _stated_splits(task, log)
    if len(stated) > 1 and "test" in stated:
        kept = [record for record in task.records if record.split != "test"]
        log.left_out["test row of a set that only trains"] += len(task.records) - len(kept)
        task.records = kept
    if not {"train", "val"} <= stated:
        kept_share = (1 - params.val_share - params.test_share) / (1 - params.test_share)
        for record in task.records:
            record.split = "train" if _draw(record.image) < kept_share else "val"


def _carve_val(task: TaskRecords, kept_share: float, log: Log) -> None:
    log.warn(notice("Validation rows were taken out of the train split, by image."))
    for record in task.records:
        if record.split != "train":
            record.split = "test"
        elif _draw(record.image) >= kept_share:
            record.split = "val"


def split_sizes(task: TaskRecords) -> dict[str, int]:
    sizes = Counter(record.split for record in task.records)
    return {split: sizes[split] for split in SPLITS}


def why_unusable(name: str, task: TaskRecords, cut_by_image: bool) -> str | None:
    empty = [split for split, size in split_sizes(task).items() if not size]
    if not empty:
        return None
    images = len({record.image for record in task.records})
    advice = "Give it more images" if cut_by_image else "Add such rows or set stream.resplit=true"
    return (
        f"Task {name} is too small to split: with {count(len(task.records), 'question')} on "
        f"{count(images, 'image')}, it has no {' or '.join(empty)} rows. "
        f"{advice}, or learn the stream without it."
    )


def shared_images(tasks: dict[str, TaskRecords]) -> list[dict[str | None, Record]]:
    """For each image that is in several splits, in any tasks, its first record in each."""
    uses: dict[str, dict[str | None, Record]] = defaultdict(dict)
    for task in tasks.values():
        for record in task.records:
            uses[record.image].setdefault(record.split, record)
    return [splits for splits in uses.values() if len(splits) > 1]


def describe_shared(shared: list[dict[str | None, Record]], *, by_additions: bool = False) -> str:
    # Cutting again would have a deployed model compared on its own training rows.
    advice = (
        "Delete the added rows about those images, or give the added file a split column that "
        "agrees with the stream's."
        if by_additions
        else "Set stream.resplit=true to cut by image, or stream.allow_shared_images=true to keep "
        "these splits."
    )
    example = " and ".join(
        f"{split} ({quote(record.image_name)}, {record.source.path}, {record.unit} {record.row})"
        for split, record in shared[0].items()
    )
    return (
        f"The splits share {count(len(shared), 'image')}, which makes scores look better than "
        f"they are. One is in {example}. {advice}"
    )


@lru_cache(maxsize=2**18)
def _draw(image: str) -> float:
    return fraction("split", image)


def _stated_splits(task: TaskRecords, log: Log) -> set[str]:
    stated = {record.split for record in task.records if record.split}
    if stated:
        for record in task.records:
            if record.split is None:
                cause = "has no split, though other rows of its task have one"
                log.reject_record(record, BadRow("no split", cause))
        task.drop_rejected()
    return stated
