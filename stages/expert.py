"""Train one task's expert."""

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
    train_expert(bench.backbone, task, params, layout.EXPERTS / name)
