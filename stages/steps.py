"""Write what the router may read at each step, so that a step reruns only if that changes."""

from cvqa.core.hashing import file_digest
from cvqa.pipeline.project.sections import read_section, read_tasks
from cvqa.routing.examples import RouterExamples
from cvqa.routing.params import RouterParams
from cvqa.routing.tables import Tables
from cvqa.storage import layout


def main() -> None:
    tasks, params, tables = read_tasks(), read_section("router", RouterParams), Tables()
    earlier: list[str] = []
    for count, task in enumerate(tasks, 1):
        RouterExamples.gather(tables, tasks[:count], params).write(layout.step_file(task), earlier)
        earlier.append(file_digest(layout.step_file(task)))
