"""The `features` stage: its jobs, and putting each task's tables together from their results."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from cvqa.backbones import question_encoder, untrained
from cvqa.backbones.params import FeatureParams
from cvqa.backbones.reader_files import backbone_reader, encoder_reader
from cvqa.backbones.reading import Flaw, Reader
from cvqa.backbones.shards import shard_rows
from cvqa.backbones.sources import Source
from cvqa.core.batching import chunks
from cvqa.data.rows import read_task
from cvqa.pipeline.jobs.announcing import announce
from cvqa.pipeline.jobs.sharding import Shard, ShardedWork, describe_tables
from cvqa.pipeline.jobs.work import Work
from cvqa.pipeline.jobs.workers import Workers
from cvqa.pipeline.keeping.deciding import due_experts
from cvqa.pipeline.project.params import read_params
from cvqa.pipeline.project.readability import refuse_tasks
from cvqa.pipeline.project.sections import read_section, read_tasks
from cvqa.storage import kinds, layout
from cvqa.storage.parquet import matrix_column, read_table
from cvqa.storage.store import StoreEntry

_TEXTS_IN_A_JOB = 4096
_ONCE_CUT_AT = 64  # The store may hold embeddings of longer questions that were cut there.


class FeatureWork(ShardedWork):
    columns = ("image", "question", "options")

    def __init__(self, revision: str) -> None:
        super().__init__(revision)
        self._proposals = read_section("features", FeatureParams).proposals

    def split(self, rows: pa.Table) -> list[Sequence[int]]:
        return shard_rows(rows["image"].to_pylist(), rows["question"].to_pylist())

    def entry(self, rows: Any) -> StoreEntry:
        """Of a shard, or of a task's columns by name. Only flaws that exist are part of a key."""
        named = rows if isinstance(rows, dict) else dict(zip(self.columns, rows, strict=False))
        flaws = [found] if any(found := self.flaws(named)) else []
        return kinds.FEATURES.entry(self.bench.identity, self._proposals, rows, *flaws)

    def flaws(self, rows: dict[str, list[Any]]) -> list[Flaw | None]:
        return self._reader.flaws(rows["question"], rows.get("options", ()))

    def describe(self, shard: Shard) -> pa.Table:
        images, questions, *options = shard
        return untrained.describe(self.bench.cache, images, questions, self._proposals, *options)

    @cached_property
    def _reader(self) -> Reader:
        return backbone_reader(self.bench.params, self.revision)


class EmbeddingWork(Work):
    """Its revision is the question encoder's."""

    def __init__(self, revision: str) -> None:
        super().__init__(revision)
        self._params = read_section("features", FeatureParams)
        self._source = Source(self._params.question_encoder, revision)

    def entry(self, rows: Any) -> StoreEntry:
        """Of some questions, or of a task's columns by name."""
        questions = rows["question"] if isinstance(rows, dict) else rows
        marks: list[object] = [found] if any(found := self._reader.flaws(questions)) else []
        if max(self._reader.lengths(questions)) > _ONCE_CUT_AT:
            marks.append("whole")
        pooling = self._params.question_pooling
        return kinds.EMBEDDINGS.entry(self._source.weights, pooling, rows, *marks)

    def flaws(self, rows: dict[str, list[Any]]) -> list[Flaw | None]:
        return self._reader.flaws(rows["question"])

    def fill_shard(self, questions: Sequence[str]) -> None:
        self.shard_table(questions)

    def shard_table(self, questions: Sequence[str]) -> pa.Table:
        def compute() -> pa.Table:
            return pa.table({"question": matrix_column(self._encoder.embed(questions))})

        return self.entry(questions).table(compute)

    @cached_property
    def _reader(self) -> Reader:
        return encoder_reader(self._source.name, self.revision)

    @cached_property
    def _encoder(self) -> question_encoder.QuestionEncoder:
        pooling = self._params.question_pooling
        return question_encoder.QuestionEncoder(self._source, pooling, self.compute.device)


def write_features(names: list[str], work: FeatureWork, workers: Workers) -> None:
    asked = {name: read_task(layout.task_file(name), ["id", "image", "question"]) for name in names}
    tasks = _lacking(asked, layout.features_file, work)
    experts = [due.task for due in due_experts(work.bench.source, read_params())] if tasks else []
    refuse_tasks(experts, read_params())

    def announce_stream(*_: object) -> None:
        announce(work, workers, experts, [(e, t) for e in read_tasks() for t in tasks])

    tables = describe_tables(list(tasks.values()), work, workers, announce_stream)
    for (task, rows), table in zip(tasks.items(), tables, strict=True):
        _finish(layout.features_file(task), rows, table, work)


def write_embeddings(names: list[str], work: EmbeddingWork, workers: Workers) -> None:
    asked = {name: read_table(layout.task_file(name), ["id", "question"]) for name in names}
    tasks = _lacking(asked, layout.embeddings_file, work)
    texts = {
        t: sorted(set(rows["question"].to_pylist()), key=lambda q: (len(q), q))
        for t, rows in tasks.items()
    }
    shards = {task: list(chunks(own, _TEXTS_IN_A_JOB)) for task, own in texts.items()}
    jobs = [
        (shard,) for own in shards.values() for shard in own if not work.entry(shard).has_table()
    ]
    workers.run(work.fill_shard, jobs, "Router embeddings", "shard")
    for task, rows in tasks.items():
        table = pa.concat_tables(map(work.shard_table, shards[task]))
        places = pc.index_in(rows["question"], pa.array(texts[task]))
        _finish(layout.embeddings_file(task), rows, table.take(places), work)


def _lacking(
    rows: dict[str, pa.Table], file: Callable[[str], Path], work: FeatureWork | EmbeddingWork
) -> dict[str, pa.Table]:
    """The rows of the tasks whose file neither the workspace nor the store holds."""
    return {t: own for t, own in rows.items() if not work.entry(own.to_pydict()).restore(file(t))}


def _finish(path: Path, rows: pa.Table, table: pa.Table, work: FeatureWork | EmbeddingWork) -> None:
    entry = work.entry(columns := rows.to_pydict())
    if any(flaws := work.flaws(columns)):
        table = table.append_column("flaw", pa.array(flaws, pa.string()))
    entry.write_table(table.add_column(0, "id", rows["id"]), revision=work.revision)
    entry.deliver(path)
