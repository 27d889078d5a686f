"""Train one task's expert."""

import time

from cvqa.costs import Cost, record_expert_cost
from cvqa.experts.optimizing import peak_bytes
from cvqa.experts.params import ExpertParams
from cvqa.experts.task import Task
from cvqa.experts.training import train_expert
from cvqa.parquet import read_notes, read_table
from cvqa.project import layout
from cvqa.project.sections import read_section
from cvqa.project.workbench import Workbench


def main(name: str) -> None:
    params, features = read_section("expert", ExpertParams), layout.features_file(name)
    bench = Workbench(read_notes(features)["revision"])
    task = Task(name, read_table(layout.task_file(name)), read_table(features), bench.cache, params)
    folder, started = layout.EXPERTS / name, time.perf_counter()
    train_expert(bench.backbone, task, params, folder)
    record_expert_cost(folder, Cost(time.perf_counter() - started, peak_bytes(task.device)))
