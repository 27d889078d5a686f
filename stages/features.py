"""Run the frozen models over each task, shard by shard, unless that has been done."""

from cvqa.pipeline.features import write_embeddings, write_features
from cvqa.pipeline.project import Project
from cvqa.pipeline.workers import Workers
from cvqa.storage import layout
from cvqa.storage.pruning import keep_only


def main() -> None:
    project = Project()
    tasks, live = project.params.stream.tasks, project.params.stream.live_tasks
    main_weights, *_ = map(project.weights, project.backbones)
    encoder = project.question_encoder
    project.save_pins()
    for retired in filter(None, map(project.retired, tasks)):
        retired.restore_features(main_weights, encoder)
    with Workers(project) as workers:
        for backbone in project.backbones:
            write_features(workers, backbone, live)
        write_embeddings(workers, live)
    files = [f"{task}.parquet" for task in tasks]
    for folder in {
        layout.EMBEDDINGS,
        *(layout.features_file("", b).parent for b in project.backbones),
    }:
        keep_only(folder, [*files, *project.backbones])
