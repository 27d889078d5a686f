"""Run the frozen models over each task, shard by shard, unless that has been done."""

from collections.abc import Callable
from pathlib import Path
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cvqa.backbones.params import BackboneParams, FeatureParams
from cvqa.backbones.shards import shard_rows
from cvqa.backbones.sources import pin
from cvqa.batching import chunks
from cvqa.errors import CvqaError
from cvqa.experts.params import ExpertParams, TableParams
from cvqa.files import copy
from cvqa.parquet import read_notes, read_table
from cvqa.project import layout
from cvqa.project.sections import read_section, read_tasks
from cvqa.retirement.archive import Archive, is_retired
from cvqa.reuse import collect, is_stored, keep_only, reuse, store_table
from cvqa.work.estimate import TaskSize, estimate_features, estimate_stream
from cvqa.work.features import EmbeddingWork, FeatureWork, Shard
from cvqa.work.workers import Workers

_IMAGES_IN_A_JOB, _TEXTS_IN_A_JOB = 256, 4096
_SAMPLE = 128


def main() -> None:
    tasks, params = read_tasks(), read_section("features", FeatureParams)
    backbone = read_section("backbone", BackboneParams)
    describing = FeatureWork(pin(backbone.name, backbone.revision).revision)
    embedding = EmbeddingWork(
        pin(params.question_encoder, params.question_encoder_revision).revision
    )
    live = [task for task in tasks if not is_retired(task)]
    for task in set(tasks) - set(live):
        restore(Archive(task).features, layout.features_file(task), describing.revision)
        restore(Archive(task).embeddings, layout.embeddings_file(task), embedding.revision)
    with Workers() as workers:
        describe(
            lacking(live, ["image", "question"], layout.features_file, describing),
            describing,
            workers,
        )
        embed(lacking(live, ["question"], layout.embeddings_file, embedding), embedding, workers)
    for folder in (layout.FEATURES, layout.EMBEDDINGS):
        keep_only(folder, [f"{task}.parquet" for task in tasks])


def restore(kept: Path, path: Path, revision: str) -> None:
    if (made_by := read_notes(kept)["revision"]) != revision:
        raise CvqaError(
            f"{kept} comes from revision {made_by} of its model, not {revision}. Pin that."
        )
    copy(kept, path)


def lacking(
    tasks: list[str],
    columns: list[str],
    file: Callable[[str], Path],
    work: FeatureWork | EmbeddingWork,
) -> dict[str, pa.Table]:
    """The rows of the tasks whose file neither the workspace nor the store holds."""
    rows = {task: read_table(layout.task_file(task), ["id", *columns]) for task in tasks}
    return {t: own for t, own in rows.items() if not reuse(file(t), work.key(own.to_pydict()))}


def describe(tasks: dict[str, pa.Table], work: FeatureWork, workers: Workers) -> None:
    places, shards = {}, {}
    for task, rows in tasks.items():
        images, questions = rows["image"].to_pylist(), rows["question"].to_pylist()
        places[task] = shard_rows(images, questions)
        shards[task] = [
            ([images[r] for r in part], [questions[r] for r in part]) for part in places[task]
        ]
    if missing := [
        shard for own in shards.values() for shard in own if not is_stored(work.key(shard))
    ]:
        wanted = sorted({image for images, _ in missing for image in images})
        [unseen] = workers.run(work.missing_images, [(wanted,)], "Looking for images", "job")
        announce(list(tasks), len(unseen), missing, work, workers)
        workers.run(
            work.fill_images,
            [(part,) for part in chunks(unseen, _IMAGES_IN_A_JOB)],
            "Images",
            "shard",
        )
        workers.run(work.fill_shard, [(shard,) for shard in missing], "Questions", "shard")
    for task, rows in tasks.items():
        table = pa.concat_tables(map(work.shard_table, shards[task]))
        finish(
            layout.features_file(task),
            rows,
            table.take(np.argsort(np.concatenate(places[task]))),
            work,
        )


def announce(
    new: list[str], images: int, shards: list[Shard], work: FeatureWork, workers: Workers
) -> None:
    pairs = [pair for shard in shards for pair in zip(*shard, strict=True)]
    sample = list(zip(*Random(0).sample(pairs, min(len(pairs), _SAMPLE)), strict=True))
    [rates] = workers.run(work.rates, [(sample,)], "Measuring", "job")
    sizes = {
        t: TaskSize.of(read_table(layout.task_file(t), ["split", "answers"])) for t in read_tasks()
    }
    features = estimate_features(rates, images, len(pairs))
    settings = read_section("expert", ExpertParams), read_section("tables", TableParams)
    estimate = estimate_stream(features, rates, sizes, new, *settings)
    print(estimate.describe(workers.count), flush=True)
    if work.bench.compute.check_disk:
        estimate.check_disk()


def embed(tasks: dict[str, pa.Table], work: EmbeddingWork, workers: Workers) -> None:
    texts = {
        t: sorted(set(rows["question"].to_pylist()), key=lambda q: (len(q), q))
        for t, rows in tasks.items()
    }
    shards = {task: list(chunks(own, _TEXTS_IN_A_JOB)) for task, own in texts.items()}
    jobs = [(shard,) for own in shards.values() for shard in own if not is_stored(work.key(shard))]
    workers.run(work.fill_shard, jobs, "Router embeddings", "shard")
    for task, rows in tasks.items():
        table = pa.concat_tables(map(work.shard_table, shards[task]))
        finish(
            layout.embeddings_file(task),
            rows,
            table.take(pc.index_in(rows["question"], pa.array(texts[task]))),
            work,
        )


def finish(path: Path, rows: pa.Table, table: pa.Table, work: FeatureWork | EmbeddingWork) -> None:
    key = work.key(rows.to_pydict())
    store_table(key, table.add_column(0, "id", rows["id"]), revision=work.revision)
    collect(path, key)
