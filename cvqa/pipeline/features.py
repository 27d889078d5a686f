"""The `features` stage: running the frozen models over each task, in jobs that the store keeps."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvqa.backbones import untrained
from cvqa.backbones.question_encoder import QuestionEncoder
from cvqa.backbones.shards import shard_rows
from cvqa.backbones.sources import Source
from cvqa.core.batching import chunks
from cvqa.data.rows import read_task
from cvqa.pipeline.estimate import announce
from cvqa.pipeline.experts import due_experts
from cvqa.pipeline.project import Project
from cvqa.pipeline.readability import refuse_tasks
from cvqa.pipeline.workers import Workers
from cvqa.storage import kinds, layout
from cvqa.storage.parquet import matrix_column, read_table
from cvqa.storage.store import StoreEntry

Columns = dict[str, list[Any]]
"""Some questions, as a list for each column."""

_TEXTS_IN_A_JOB = 4096
# Decoding starts afresh with each job, while the device waits. So many images make larger jobs.
_LEAST_IMAGES_IN_A_JOB, _MOST_IMAGE_JOBS = 256, 32


def task_columns(task: str) -> Columns:
    """Those that decide its features."""
    return read_task(layout.task_file(task), ["id", "image", "question"]).to_pydict()


def features_entry(project: Project, backbone: str, rows: Columns) -> StoreEntry:
    return kinds.FEATURES.entry(project.identity(backbone), project.params.features.proposals, rows)


def embeddings_entry(project: Project, rows: Columns) -> StoreEntry:
    pooling = project.params.features.question_pooling
    return kinds.EMBEDDINGS.entry(project.question_encoder.weights, pooling, rows)


def write_features(workers: Workers, backbone: str, tasks: Sequence[str]) -> None:
    project = workers.project
    entry = partial(features_entry, project, backbone)
    due = {
        task: rows
        for task in tasks
        if not entry(rows := task_columns(task)).restore(layout.features_file(task, backbone))
    }
    if not due:
        return
    refuse_tasks(project, experts := due_experts(project))
    places = {task: shard_rows(rows["image"], rows["question"]) for task, rows in due.items()}
    shards = {
        task: [
            {k: [v[row] for row in part] for k, v in rows.items() if k != "id"}
            for part in places[task]
        ]
        for task, rows in due.items()
    }
    if missing := [
        shard for own in shards.values() for shard in own if not entry(shard).has_table()
    ]:
        announce(
            workers, backbone, experts, [(e, t) for e in project.params.stream.tasks for t in due]
        )
        images = [image for shard in missing for image in shard["image"]]
        [unseen] = workers.map(_missing_images, [(backbone, images)], "Looking for images", "job")
        # Images go first, since shards that share one would each encode it.
        size = max(_LEAST_IMAGES_IN_A_JOB, math.ceil(len(unseen) / _MOST_IMAGE_JOBS))
        workers.map(
            _encode_images, [(backbone, part) for part in chunks(unseen, size)], "Images", "shard"
        )
        workers.map(_describe, [(backbone, shard) for shard in missing], "Questions", "shard")
    for task, rows in due.items():
        table = pa.concat_tables(read_table(entry(shard).path) for shard in shards[task])
        table = table.take(np.argsort(np.concatenate(places[task])))
        path = layout.features_file(task, backbone)
        _deliver(entry(rows), table, rows, project.weights(backbone), path)


def write_embeddings(workers: Workers, tasks: Sequence[str]) -> None:
    entry = partial(embeddings_entry, project := workers.project)
    asked = {t: read_table(layout.task_file(t), ["id", "question"]).to_pydict() for t in tasks}
    due = {
        t: rows for t, rows in asked.items() if not entry(rows).restore(layout.embeddings_file(t))
    }
    texts = {t: sorted(set(rows["question"]), key=lambda q: (len(q), q)) for t, rows in due.items()}
    shards = {
        task: [{"question": list(part)} for part in chunks(own, _TEXTS_IN_A_JOB)]
        for task, own in texts.items()
    }
    jobs = [(shard,) for own in shards.values() for shard in own if not entry(shard).has_table()]
    workers.map(_embed, jobs, "Router embeddings", "shard")
    for task, rows in due.items():
        table = pa.concat_tables(read_table(entry(shard).path) for shard in shards[task])
        table = table.take(pc.index_in(pa.array(rows["question"]), pa.array(texts[task])))
        _deliver(entry(rows), table, rows, project.question_encoder, layout.embeddings_file(task))


def _deliver(entry: StoreEntry, table: pa.Table, rows: Columns, source: Source, path: Path) -> None:
    entry.write_table(table.add_column(0, "id", [rows["id"]]), revision=source.revision)
    entry.deliver(path)


def _missing_images(project: Project, backbone: str, images: Sequence[str]) -> list[str]:
    return project.cache(backbone).missing_images(images)


def _encode_images(project: Project, backbone: str, images: Sequence[str]) -> None:
    project.cache(backbone).fill_images(images, "features")


def _describe(project: Project, backbone: str, shard: Columns) -> None:
    images, questions, *options = shard.values()
    proposals = project.params.features.proposals
    table = untrained.describe(project.cache(backbone), images, questions, proposals, *options)
    features_entry(project, backbone, shard).write_table(table)


def _embed(project: Project, shard: Columns) -> None:
    encoder, questions = _encoder(project), shard["question"]
    flaws = pa.array(encoder.reader.flaws(questions), pa.string())
    table = pa.table({"question": matrix_column(encoder.embed(questions)), "flaw": flaws})
    embeddings_entry(project, shard).write_table(table)


@lru_cache(maxsize=1)
def _encoder(project: Project) -> QuestionEncoder:
    pooling, device = project.params.features.question_pooling, project.params.compute.device
    return QuestionEncoder(project.question_encoder, pooling, device)
