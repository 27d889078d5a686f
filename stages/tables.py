"""Fill the cells, expert by task, that neither the workspace nor the store holds."""

from functools import cache, lru_cache, partial

import pyarrow as pa

from cvqa.experts import cells
from cvqa.experts.params import ExpertParams, TableParams
from cvqa.experts.runner import ExpertRunner
from cvqa.experts.saving import load_expert
from cvqa.experts.task import Task
from cvqa.files import read_record
from cvqa.fingerprint import code_key
from cvqa.hashing import digest, file_digest, folder_digest
from cvqa.parquet import read_notes, read_table
from cvqa.progress import track
from cvqa.project import layout
from cvqa.project.sections import read_section, read_tasks
from cvqa.project.workbench import Workbench
from cvqa.reuse import keep_only, reuse_or_compute
from cvqa.routing.top_logits import keep_top_logits


def main() -> None:
    tasks = read_tasks()
    params, sizes = read_section("expert", ExpertParams), read_section("tables", TableParams)
    bench = Workbench(read_notes(layout.features_file(tasks[0]))["revision"])
    shared = [code_key(__file__), params.reserved_share, params.use_proposals, sizes.model_dump()]
    experts = {name: folder_digest(layout.EXPERTS / name) for name in tasks}
    files = {name: (layout.task_file(name), layout.features_file(name)) for name in tasks}
    inputs = {name: [file_digest(path) for path in files[name]] for name in tasks}
    runner = cache(lambda: ExpertRunner(bench.backbone))

    @lru_cache(maxsize=1)
    def load_task(name: str) -> Task:
        rows, features = map(read_table, files[name])
        return Task(name, rows, features, bench.cache, params)

    def compute(expert: str, task: str) -> pa.Table:
        loaded = load_expert(layout.EXPERTS / expert, bench.backbone)
        cell = cells.compute_cell(runner(), loaded, load_task(task), sizes.train_rows)
        if sizes.top_logits:
            return keep_top_logits(cell, len(loaded.head.vocabulary), sizes.top_logits)
        return cell

    computed = 0
    for task, expert in track([(t, e) for t in tasks for e in tasks], "tables", "cell"):
        computed += reuse_or_compute(
            layout.cell_file(expert, task),
            digest(shared, experts[expert], inputs[task]),
            partial(compute, expert, task),
            expert=experts[expert],
            answers=read_record(layout.EXPERTS / expert / "expert.json")["answers"],
            top_logits=sizes.top_logits,
        )
    keep_only(layout.TABLES, tasks)
    for expert in tasks:
        keep_only(layout.TABLES / expert, [f"{task}.parquet" for task in tasks])
    print(f"Computed {computed} of {len(tasks) ** 2} cells.")
