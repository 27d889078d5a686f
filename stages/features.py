"""Run the frozen models over each task, shard by shard, unless that has been done."""

from pathlib import Path

from cvqa.backbones.params import BackboneParams, FeatureParams
from cvqa.backbones.sources import pin
from cvqa.errors import CvqaError
from cvqa.files import copy
from cvqa.parquet import read_notes
from cvqa.project import layout
from cvqa.project.sections import read_section, read_tasks
from cvqa.retirement.archive import Archive, is_retired
from cvqa.reuse import keep_only
from cvqa.work.feature_tables import write_embeddings, write_features
from cvqa.work.features import EmbeddingWork, FeatureWork
from cvqa.work.workers import Workers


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
