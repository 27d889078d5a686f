"""Run the frozen models over each task, shard by shard, unless that has been done."""

from cvqa.pipeline.jobs.features import EmbeddingWork, FeatureWork, write_embeddings, write_features
from cvqa.pipeline.jobs.task_sources import task_source
from cvqa.pipeline.jobs.workers import Workers
from cvqa.pipeline.project.pins import Pins
from cvqa.pipeline.project.sections import read_tasks
from cvqa.storage import layout
from cvqa.storage.pruning import keep_only


def main() -> None:
    tasks, pins = read_tasks(), Pins()
    backbone, encoder = pins.backbone().revision, pins.question_encoder().revision
    pins.save()
    due = [task for task in tasks if not task_source(task).restore_features(backbone, encoder)]
    with Workers() as workers:
        write_features(due, FeatureWork(backbone), workers)
        write_embeddings(due, EmbeddingWork(encoder), workers)
    for folder in (layout.FEATURES, layout.EMBEDDINGS):
        keep_only(folder, [f"{task}.parquet" for task in tasks])
