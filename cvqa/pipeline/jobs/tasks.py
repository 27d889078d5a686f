"""Opening a task of the project in the working directory, retired or not."""

from cvqa.backbones.workbench import Workbench
from cvqa.data.rows import read_rule
from cvqa.experts.params import ExpertParams
from cvqa.experts.task import Task
from cvqa.pipeline.retirement.states import read_states
from cvqa.storage import layout
from cvqa.storage.archive import Archive, is_retired
from cvqa.storage.parquet import read_table


def open_task(name: str, bench: Workbench, params: ExpertParams) -> Task:
    rows, features = read_table(layout.task_file(name)), read_table(layout.features_file(name))
    images = rows["image"].to_pylist()
    if is_retired(name):
        states = read_states(Archive(name), images, bench.backbone.device, bench.pass_rows)
    else:
        states = bench.cache.states(images, rows["question"].to_pylist(), name)
    return Task(name, rows, features, states, params, read_rule(layout.task_file(name)))
