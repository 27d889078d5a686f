"""Work that any process can take up, given the project as its working directory."""

from collections.abc import Sequence
from random import Random

from cvqa.parquet import read_table
from cvqa.project import layout
from cvqa.project.workbench import Workbench
from cvqa.work.estimate import Rates
from cvqa.work.probe import probe

_SAMPLE = 128


class Work:
    """Its jobs are methods that leave their results in the store, and can safely be repeated."""

    def __init__(self, revision: str) -> None:
        self.revision, self.bench = revision, Workbench(revision)

    def lacking_states(self, tasks: Sequence[str]) -> tuple[int, int]:
        """How many of these tasks' images and questions the trunk must still encode."""
        unseen: list[str] = []
        for task in tasks:
            images, questions = (
                read_table(layout.task_file(task), ["image", "question"]).to_pydict().values()
            )
            shards = self.bench.cache.missing_shards(images, questions)
            unseen += [images[row] for rows in shards.values() for row in rows]
        return len(self.bench.cache.missing_images(unseen)), len(unseen)

    def rates(self, tasks: Sequence[str], proposals: int) -> Rates:
        columns = (read_table(layout.task_file(task), ["question"])["question"] for task in tasks)
        questions = [text for column in columns for text in column.to_pylist()]
        sample = Random(0).sample(questions, min(len(questions), _SAMPLE))
        return probe(self.bench.cache, sample, proposals)
