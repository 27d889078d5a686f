"""Telling an added file that was edited from another file that has taken its name."""

from collections.abc import Iterable

from cvqa.core.hashing import digest
from cvqa.data.parsing.records import Record

_MARKS = 12


def marks(rows: Iterable[tuple[str, str]]) -> list[str]:
    """Short hashes of images' names and their questions. Their order is as good as random."""
    return sorted({digest(image, question)[:8] for image, question in rows})


def marks_of(records: Iterable[Record]) -> list[str]:
    return marks((record.image_name, record.question) for record in records)


def sample(found: list[str]) -> str:
    """Enough that some stay when half of the rows are deleted, all but once in 4,000 times."""
    return " ".join(found[:_MARKS])


def is_replaced(noted: str, records: Iterable[Record]) -> bool:
    return bool(noted) and set(noted.split()).isdisjoint(marks_of(records))


def replaced_message(data: str, name: str, task: str) -> str:
    return (
        f"{data} is not the file that {task} was added from: its {name} has none of those rows. "
        "If you moved the earlier file, correct its path under stream.added in params.yaml, and "
        "add this one then. To give those rows up, first delete the file's entry there, and its "
        "tasks from stream.tasks."
    )
