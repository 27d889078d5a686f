"""Put each record in a task: by a column, its file, its wording or its image."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import TypeVar

from cvqa.data import published
from cvqa.data.formats import FORMATS
from cvqa.data.image_map import read_categories, read_image_map
from cvqa.data.image_names import image_key
from cvqa.data.labels import fold, task_id
from cvqa.data.limits import MAX_TASKS
from cvqa.data.params import StreamParams, TaskRule
from cvqa.data.reading import DataFile
from cvqa.data.records import BadRow, Log, Record, count, quote
from cvqa.errors import CvqaError


class NoTask(Exception):
    """The row is sound, but the rule puts it in no task. It is counted under this reason."""


@dataclass
class Task:
    label: str
    records: list[Record] = field(default_factory=list)

    def drop_rejected(self) -> None:
        self.records = [record for record in self.records if not record.rejected]


Rule = Callable[[Record], str]
Value = TypeVar("Value")


def group_by_task(files: list[DataFile], params: StreamParams, log: Log) -> dict[str, Task]:
    """Tasks by id: in the published order where there is one, else as they first appear."""
    rules = _Rules(params, log)
    tasks: dict[str, Task] = {}
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    order: list[str] = []
    for file in files:
        rule, usual_order = rules.choose(file)
        order += map(task_id, usual_order)
        for record in file.records:
            try:
                label = rule(record)
            except NoTask as reason:
                log.left_out[str(reason)] += 1
                continue
            except BadRow as error:
                log.reject_record(record, error)
                continue
            if (name := task_id(label)) not in tasks:
                if len(tasks) == MAX_TASKS:
                    raise CvqaError(
                        f"{file.source.path} brings the tasks to over {MAX_TASKS}, the last being "
                        f"{quote(label)}. Is stream.columns.task the right column?"
                    )
                tasks[name] = Task(label)
            tasks[name].records.append(record)
            spellings[name][label] += 1
    for name, labels in spellings.items():
        tasks[name].label = _one_label(name, labels, log)
    if len(tasks) == 1:
        log.warn(
            f"The data has one task, {min(tasks)}. For a stream, add a file for each further "
            "task, a task column, or stream.task_from=wording."
        )
    ranked = sorted(tasks, key=lambda name: order.index(name) if name in order else len(order))
    return {name: tasks[name] for name in ranked}


def withhold_novel_group(tasks: dict[str, Task], params: StreamParams, log: Log) -> None:
    """VQACL's novel-composition test: one object group is tested, but never trained on."""
    if params.novel.group is None:
        return
    categories = _Rules(params, log).categories
    key = cache(image_key)
    for name in tasks.keys() - set(params.novel.seen_in):
        kept = []
        for record in tasks[name].records:
            category = categories.get(key(record.image_name), -1)
            withheld = published.GROUP_OF_CATEGORY.get(category) == params.novel.group
            record.novel = withheld and record.split == "test"
            if withheld and not record.novel:
                log.left_out[f"withheld object group {params.novel.group}"] += 1
            else:
                kept.append(record)
        tasks[name].records = kept
    if not any(record.novel for task in tasks.values() for record in task.records):
        log.warn(f"No test image is in object group {params.novel.group}, so no row is novel.")


def _one_label(name: str, labels: Counter[str], log: Log) -> str:
    ranked = sorted(labels, key=lambda label: (-labels[label], label))
    listing = ", ".join(f"{quote(label)} ({count(labels[label], 'row')})" for label in ranked)
    if len(set(map(fold, labels))) > 1:
        raise CvqaError(
            f"The task labels {listing} would share the id {name!r}. "
            "Spell them alike if they are one task, or rename one."
        )
    if len(labels) > 1:
        log.warn(f"The labels {listing} were read as one task, {name}.")
    return ranked[0]


class _Rules:
    def __init__(self, params: StreamParams, log: Log) -> None:
        self.params = params
        self.log = log
        self.key = cache(image_key)

    def choose(self, file: DataFile) -> tuple[Rule, list[str]]:
        """The rule for one file, and the order of its tasks. Other files have no say in it."""
        source, name = file.source, self.params.task_from
        if name == "auto":
            name = self._automatic(file)
        order = FORMATS[file.format].order
        match name:
            case "column":
                if not file.has_task_column:
                    raise CvqaError(
                        f"{source.path} has no task column. Name it in stream.columns.task."
                    )
                return _by_column, order
            case "file":
                label = source.label or source.path.absolute().parent.name
                return lambda record: label, order
            case "wording" if self.params.wording:
                return _by_openings(self.params.wording), list(self.params.wording)
            case "wording":
                return _by_vqa_type, published.VQACL_TASKS
            case "image_map":
                return lambda record: self._look_up(self.domains, record), published.DOMAINS
            case "supercategory":
                self.log.warn(
                    "The visual domains are cvqa's own split by COCO super-category, not the "
                    "published CL-VS split, so scores cannot be compared with published ones."
                )
                return self._by_supercategory, published.DOMAINS
            case _:
                return self._by_object_group, [f"g{group}" for group in published.OBJECT_GROUPS]

    def _automatic(self, file: DataFile) -> TaskRule:
        source = file.source
        if self.params.wording and not self.params.columns.task:
            return "wording"
        if file.has_task_column:
            return "column"
        named = not (source.alone or source.annotations) and source.label is not None
        if source.partition_task or named:
            return "file"
        if file.format != "vqa_v2":
            self.log.warn(
                f"{source.path.name} has no task column, so its tasks come from the opening words "
                "of its questions. To choose, set stream.columns.task or stream.task_from."
            )
        return "wording"

    @cached_property
    def domains(self) -> dict[str, str]:
        return read_image_map(self._map_path(), self.params.encoding)

    @cached_property
    def categories(self) -> dict[str, int]:
        return read_categories(self._map_path(), self.params.encoding)

    def _map_path(self) -> Path:
        if self.params.image_map_path is None:
            raise CvqaError(
                "This stream needs stream.image_map: a file that gives each image a domain or a "
                "COCO category, such as VQACL's ImgId_cate_map.json."
            )
        return self.params.image_map_path

    def _look_up(self, values: dict[str, Value], record: Record) -> Value:
        value = values.get(self.key(record.image_name))
        if value is None:
            raise NoTask("image not in stream.image_map")
        return value

    def _by_supercategory(self, record: Record) -> str:
        if domain := published.DOMAIN_OF_CATEGORY.get(self._look_up(self.categories, record)):
            return domain
        raise NoTask("category is not one of COCO's")

    def _by_object_group(self, record: Record) -> str:
        if group := published.GROUP_OF_CATEGORY.get(self._look_up(self.categories, record)):
            return f"g{group}"
        raise NoTask("category is in no object group")


def _by_column(record: Record) -> str:
    if record.label is None:
        raise BadRow("no task", "has no task")
    return record.label


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"\w+", fold(text).replace("colour", "color")))


def _opening_matcher(openings: list[str]) -> Callable[[str], str | None]:
    """Finds the longest of `openings` that a question starts with, in whole words."""
    by_words = {_words(opening): opening for opening in openings}
    longest = max(map(len, by_words), default=0)

    def match(question: str) -> str | None:
        words = _words(question)
        starts = (words[:length] for length in range(longest, -1, -1))
        return next((by_words[start] for start in starts if start in by_words), None)

    return match


def _by_openings(wording: dict[str, list[str]]) -> Rule:
    task_of: dict[str, str] = {}
    for task, openings in wording.items():
        for opening in openings:
            if (other := task_of.setdefault(" ".join(_words(opening)), task)) != task:
                raise CvqaError(f"stream.wording gives {opening!r} to both {other} and {task}.")
    match = _opening_matcher(list(task_of))

    def rule(record: Record) -> str:
        if (opening := match(record.question)) is None:
            raise NoTask("opening words not in stream.wording")
        return task_of[opening]

    return rule


_vqa_type = _opening_matcher(list(published.VQACL_TASK_OF_TYPE))


def _by_vqa_type(record: Record) -> str:
    kind = record.question_type
    if kind not in published.VQACL_TASK_OF_TYPE:
        kind = _vqa_type(record.question) or published.UNTYPED
    if task := published.VQACL_TASK_OF_TYPE[kind]:
        return task
    raise NoTask(f"question type {kind!r} is in none of the ten tasks")
