"""Each task's features and embeddings: cut into jobs, and put together from their results."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from cvqa.core.batching import chunks
from cvqa.pipeline.jobs.announcing import announce
from cvqa.pipeline.jobs.features import EmbeddingWork, FeatureWork
from cvqa.pipeline.jobs.sharding import describe_tables
from cvqa.pipeline.jobs.workers import Workers
from cvqa.pipeline.keeping.deciding import due_experts
from cvqa.pipeline.project.params import read_params
from cvqa.pipeline.project.sections import read_tasks
from cvqa.storage import layout
from cvqa.storage.parquet import read_table

_TEXTS_IN_A_JOB = 4096


def write_features(names: list[str], work: FeatureWork, workers: Workers) -> None:
    tasks = _lacking(names, work.columns, layout.features_file, work)

    def announce_stream(*_: object) -> None:
        experts = [due.task for due in due_experts(work.bench.source, read_params())]
        announce(work, workers, experts, [(e, t) for e in read_tasks() for t in tasks])

    tables = describe_tables(list(tasks.values()), work, workers, announce_stream)
    for (task, rows), table in zip(tasks.items(), tables, strict=True):
        _finish(layout.features_file(task), rows, table, work)


def write_embeddings(names: list[str], work: EmbeddingWork, workers: Workers) -> None:
    tasks = _lacking(names, ["question"], layout.embeddings_file, work)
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
        _finish(
            layout.embeddings_file(task),
            rows,
            table.take(pc.index_in(rows["question"], pa.array(texts[task]))),
            work,
        )


def _lacking(
    tasks: list[str],
    columns: Sequence[str],
    file: Callable[[str], Path],
    work: FeatureWork | EmbeddingWork,
) -> dict[str, pa.Table]:
    """The rows of the tasks whose file neither the workspace nor the store holds."""
    rows = {task: read_table(layout.task_file(task), ["id", *columns]) for task in tasks}
    return {t: own for t, own in rows.items() if not work.entry(own.to_pydict()).restore(file(t))}


def _finish(path: Path, rows: pa.Table, table: pa.Table, work: FeatureWork | EmbeddingWork) -> None:
    entry = work.entry(rows.to_pydict())
    entry.write_table(table.add_column(0, "id", rows["id"]), revision=work.revision)
    entry.deliver(path)
