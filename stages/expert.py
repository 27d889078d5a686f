"""Keep one task's expert, or train it if its rows or settings have changed."""

from cvqa.backbones.sources import Source
from cvqa.pipeline.jobs.task_sources import task_source
from cvqa.pipeline.keeping.deciding import decide
from cvqa.pipeline.keeping.stash import recover_absent
from cvqa.pipeline.project.params import read_params
from cvqa.storage import layout
from cvqa.storage.parquet import read_notes


def main(task: str) -> None:
    if task_source(task).restore_expert():
        return
    params = read_params()
    backbone = Source(params.backbone.name, read_notes(layout.features_file(task))["revision"])
    recover_absent([task], params)  # `dvc repro --single-item` skips `inputs`, which does this.
    decision = decide(task, backbone, params)
    print(decision.describe(), flush=True)
    if decision.action == "train":
        # Imported here so that keeping an expert does not wait for torch.
        from cvqa.pipeline.jobs.experts import train_due

        train_due(task, backbone, params)
    decision.deliver()
