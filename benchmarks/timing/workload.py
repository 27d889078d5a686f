"""A stream's questions, a slice of them, and the rows that each step of the recipe reads."""

import json
from collections.abc import Sequence
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np

from cvqa.core.errors import CvqaError
from cvqa.core.hashing import fraction, memory_priority
from cvqa.data.rows import read_image_paths
from cvqa.pipeline.params import Params
from cvqa.routing.buffer import calibration_rows, router_rows
from cvqa.routing.tables import Floats, Rows, Tables
from cvqa.storage import layout
from cvqa.storage.files import copy, write_text
from cvqa.storage.parquet import read_table

_SLICE_TASKS = 3


@dataclass(frozen=True)
class Question:
    task: str
    id: str
    image: str
    """The file's absolute path."""
    image_id: str
    question: str
    answers: tuple[str, ...]
    split: str
    """train, val, reserved or test"""


class Task:
    """Has what cvqa's buffer needs of a task's tables, so that both sides remember alike."""

    def __init__(self, name: str, questions: list[Question]) -> None:
        self.name, self.questions = name, questions

    def rows(self, *splits: str) -> Rows:
        return np.flatnonzero([question.split in splits for question in self.questions])

    def priorities(self, seed: int) -> Floats:
        return np.array([memory_priority(seed, self.name, q.id) for q in self.questions])

    def split(self, name: str) -> list[Question]:
        return [question for question in self.questions if question.split == name]


class Stream:
    def __init__(self, project: Path, params: Params) -> None:
        """Read what the project's `stream` stage wrote."""
        self.params = params
        with chdir(project):
            paths = {key: str(p.resolve()) for key, p in read_image_paths(layout.STREAM).items()}
            self.tasks = {name: self._read(name, paths) for name in params.stream.tasks}
        self.questions = [q for task in self.tasks.values() for q in task.questions]
        self.images = sorted({question.image for question in self.questions})

    def size(self) -> dict[str, Any]:
        counts = {"questions": len(self.questions), "images": len(self.images)}
        return {"tasks": list(self.tasks), **counts}

    def sample(self, count: int) -> list[Question]:
        return sorted(self.questions, key=lambda q: fraction("timing", q.task, q.id))[:count]

    def for_router(self, seen: Sequence[str]) -> list[Question]:
        return self._chosen(router_rows(cast(Tables, self.tasks), seen, self.params.router))

    def for_calibrator(self, seen: Sequence[str]) -> tuple[list[Question], dict[str, Rows], float]:
        rows, rate = calibration_rows(cast(Tables, self.tasks), seen, self.params.router)
        return self._chosen(rows), rows, rate

    def for_test(self, seen: Sequence[str]) -> list[Question]:
        return [question for name in seen for question in self.tasks[name].split("test")]

    def write_slice(self, path: Path, rows: int) -> list[str]:
        """Write about `rows` questions of each of the three largest tasks, and name those tasks.

        Their images go beside `path`. Splits are a hash of the image, so they come out the same.
        """
        if len(self.tasks) < _SLICE_TASKS:
            raise CvqaError(f"the benchmark needs {_SLICE_TASKS} tasks, not {len(self.tasks)}.")
        largest = sorted(self.tasks, key=lambda name: -len(self.tasks[name].questions))
        names = [name for name in self.tasks if name in largest[:_SLICE_TASKS]]
        val, test = self.params.stream.val_share, self.params.stream.test_share
        shares = {("train",): 1 - val - test, ("val", "reserved"): val, ("test",): test}
        records = []
        for name in names:
            # Taken image by image, questions share images as they do in the whole.
            ranked = sorted(self.tasks[name].questions, key=lambda q: fraction("slice", q.image_id))
            for splits, share in shares.items():
                for q in [q for q in ranked if q.split in splits][: max(round(share * rows), 1)]:
                    image = q.image_id + Path(q.image).suffix
                    copy(Path(q.image), path.parent / image)
                    text = {"question": q.question, "answers": q.answers}
                    records.append({"task": name, "id": q.id, "image": image, **text})
        write_text(path, "".join(f"{json.dumps(record)}\n" for record in records))
        return names

    def _chosen(self, rows: dict[str, Rows]) -> list[Question]:
        return [self.tasks[name].questions[row] for name in rows for row in rows[name]]

    def _read(self, name: str, paths: dict[str, str]) -> Task:
        questions = []
        for row in read_table(layout.task_file(name)).to_pylist():
            drawn = fraction("reserved", row["image"]) < self.params.expert.reserved_share
            split = "reserved" if row["split"] == "val" and drawn else row["split"]
            image, text = row["image"], (row["question"], tuple(row["answers"]))
            questions.append(Question(name, row["id"], paths[image], image, *text, split))
        return Task(name, questions)
