"""Train, validation and test splits that are a function of each image and nothing else."""

from collections import Counter, defaultdict
from functools import lru_cache

from cvqa.data.params import StreamParams
from cvqa.data.records import BadRow, Log, Record, count, quote
from cvqa.data.tasks import Task
from cvqa.hashing import fraction

SPLITS = ("train", "val", "test")


def assign_splits(tasks: dict[str, Task], params: StreamParams, log: Log) -> None:
    """Keep the splits that a task has, and make those that it lacks."""
    stated = {name: _stated_splits(task, log) for name, task in tasks.items()}
    anywhere = set().union(*stated.values())
    train_share = 1 - params.val_share - params.test_share
    for name, task in tasks.items():
        own = stated[name]
        # Where other tasks have test rows, a task without any is too small, not differently made.
        if not own or own == anywhere == {"train"}:
            if own:
                log.warn("The data is all marked train, so it was cut into splits by image.")
            for record in task.records:
                draw = _draw(record.image)
                held_out = "val" if draw < 1 - params.test_share else "test"
                record.split = "train" if draw < train_share else held_out
        elif own == {"train", "test"} or (own == {"train", "val"} and "test" not in anywhere):
            if "val" in own:
                log.warn("The data has no test split, so its val split is used for testing.")
            log.warn("Validation rows were taken out of the train split, by image.")
            for record in task.records:
                if record.split != "train":
                    record.split = "test"
                elif _draw(record.image) >= train_share / (1 - params.test_share):
                    record.split = "val"


def split_sizes(task: Task) -> dict[str, int]:
    sizes = Counter(record.split for record in task.records)
    return {split: sizes[split] for split in SPLITS}


def why_unusable(name: str, task: Task, cut_by_image: bool) -> str | None:
    empty = [split for split, size in split_sizes(task).items() if not size]
    if not empty:
        return None
    images = len({record.image for record in task.records})
    advice = "Give it more images" if cut_by_image else "Add such rows, set stream.resplit=true"
    return (
        f"Task {name} is too small to split: its {count(len(task.records), 'question')} on "
        f"{count(images, 'image')} leave no {' or '.join(empty)} rows. "
        f"{advice}, or take it out of stream.tasks."
    )


def shared_images(tasks: dict[str, Task]) -> list[dict[str | None, Record]]:
    """For each image that is in several splits, in any tasks, its first record in each."""
    uses: dict[str, dict[str | None, Record]] = defaultdict(dict)
    for task in tasks.values():
        for record in task.records:
            uses[record.image].setdefault(record.split, record)
    return [splits for splits in uses.values() if len(splits) > 1]


def describe_shared(shared: list[dict[str | None, Record]]) -> str:
    example = " and ".join(
        f"{split} ({quote(record.image_name)}, {record.source.path}, {record.unit} {record.row})"
        for split, record in shared[0].items()
    )
    return (
        f"The splits share {count(len(shared), 'image')}, which makes scores look better than "
        f"they are. One is in {example}. Set stream.resplit=true to cut by image, or "
        "stream.allow_shared_images=true to keep these splits."
    )


@lru_cache(maxsize=2**18)
def _draw(image: str) -> float:
    return fraction("split", image)


def _stated_splits(task: Task, log: Log) -> set[str]:
    stated = {record.split for record in task.records if record.split}
    if stated:
        for record in task.records:
            if record.split is None:
                cause = "has no split, though other rows of its task have one"
                log.reject_record(record, BadRow("no split", cause))
        task.records = [record for record in task.records if record.split]
    return stated
