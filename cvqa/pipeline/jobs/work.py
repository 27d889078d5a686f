"""Work that any process can take up, given the project as its working directory."""

from collections.abc import Sequence
from pathlib import Path

from cvqa.backbones.device import choose_device, choose_precision
from cvqa.backbones.params import BackboneParams
from cvqa.backbones.sources import Source
from cvqa.backbones.workbench import Workbench
from cvqa.data.rows import read_rule, read_task
from cvqa.experts.params import ExpertParams
from cvqa.experts.task import TASK_COLUMNS, Task
from cvqa.pipeline.jobs.estimate import Rates
from cvqa.pipeline.jobs.params import ComputeParams
from cvqa.pipeline.jobs.probe import probe
from cvqa.pipeline.jobs.task_sources import task_source
from cvqa.pipeline.project.sections import read_section
from cvqa.storage import layout
from cvqa.storage.parquet import read_table


def open_workbench(
    revision: str, params: BackboneParams | None = None, images: Path = layout.STREAM
) -> Workbench:
    """That of the project in the working directory."""
    params = params or read_section("backbone", BackboneParams)
    compute = read_section("compute", ComputeParams)
    source = Source(params.name, revision)
    return Workbench(source, params, images, compute.device, compute.pass_rows)


def open_task(name: str, bench: Workbench, params: ExpertParams) -> Task:
    rows = read_task(layout.task_file(name), TASK_COLUMNS)
    features = read_table(layout.features_file(name))
    states, rule = task_source(name).states(bench), read_rule(layout.task_file(name))
    return Task(name, rows, features, states, params, rule)


class Work:
    """Its jobs are methods that leave their results in the store, and can safely be repeated."""

    data = layout.STREAM
    """The folder that lists the images."""

    def __init__(self, revision: str) -> None:
        self.revision, self.bench = revision, open_workbench(revision, images=self.data)
        self.compute = read_section("compute", ComputeParams)

    def lacking_states(self, tasks: Sequence[str]) -> tuple[int, int]:
        """How many of these tasks' images and questions the trunk must still encode."""
        unseen = [i for task in tasks for i in task_source(task).unencoded_images(self.bench)]
        return len(self.bench.cache.missing_images(unseen)), len(unseen)

    def precision(self) -> str:
        """What `backbone.precision` comes to on the device that does the work."""
        device = choose_device(self.compute.device)
        return str(choose_precision(self.bench.params.precision, device)).removeprefix("torch.")

    def rates(self, questions: Sequence[str], proposals: int) -> Rates:
        return probe(self.bench.cache, questions, proposals)
