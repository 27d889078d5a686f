"""Run the frozen models over each task, shard by shard, unless that has been done."""

from pathlib import Path

from cvqa.backbones.params import BackboneParams, FeatureParams
from cvqa.backbones.sources import pin
from cvqa.core.errors import CvqaError
from cvqa.pipeline.jobs.feature_tables import write_embeddings, write_features
from cvqa.pipeline.jobs.features import EmbeddingWork, FeatureWork
from cvqa.pipeline.jobs.workers import Workers
from cvqa.pipeline.project.sections import read_section, read_tasks
from cvqa.storage import layout
from cvqa.storage.archive import Archive, is_retired
from cvqa.storage.files import copy
from cvqa.storage.parquet import read_notes
from cvqa.storage.reuse import keep_only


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
        write_features(live, describing, workers)
        write_embeddings(live, embedding, workers)
    for folder in (layout.FEATURES, layout.EMBEDDINGS):
        keep_only(folder, [f"{task}.parquet" for task in tasks])


def restore(kept: Path, path: Path, revision: str) -> None:
    if (made_by := read_notes(kept)["revision"]) != revision:
        raise CvqaError(
            f"{kept} comes from revision {made_by} of its model, not {revision}. Pin that."
        )
    copy(kept, path)
