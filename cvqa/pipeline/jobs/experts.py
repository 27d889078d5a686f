"""The job of an `expert` stage: training one expert, and leaving it in the store."""

import tempfile
from functools import cache
from pathlib import Path

from cvqa.backbones.sources import Source
from cvqa.experts.checkpoint import Checkpoint
from cvqa.experts.optimizing import peak_bytes
from cvqa.experts.training import train_expert
from cvqa.pipeline.jobs.announcing import announce
from cvqa.pipeline.jobs.work import Work, open_task
from cvqa.pipeline.jobs.workers import Workers
from cvqa.pipeline.keeping.deciding import decide, due_experts
from cvqa.pipeline.keeping.packing import pack
from cvqa.pipeline.project.params import Params, read_params
from cvqa.pipeline.project.readability import refuse_tasks
from cvqa.storage import kinds, layout
from cvqa.storage.costs import Cost, record_expert_cost
from cvqa.storage.files import remove
from cvqa.storage.parquet import read_table


class ExpertWork(Work):
    def train(self, task: str) -> None:
        params, bench = read_params(), self.bench
        wanted = decide(task, bench.source, params).wanted
        assert wanted
        own = params.for_task(task).expert
        opened = open_task(task, bench, own)
        saved = kinds.CHECKPOINTS.entry(wanted.entry.key).path
        checkpoint = Checkpoint(saved, self.compute.checkpoint_seconds)
        with tempfile.TemporaryDirectory(prefix="cvqa-") as scratch:
            folder = Path(scratch, task)
            train_expert(bench.backbone, opened, own, folder, checkpoint)
            record_expert_cost(folder, Cost(checkpoint.elapsed, peak_bytes(opened.device)))
            (provenance := wanted.of_trained(folder)).write(folder / layout.PROVENANCE)
            pack(folder, provenance, wanted.entry.path)
        remove(checkpoint.path)


def train_due(task: str, backbone: Source, params: Params) -> None:
    """DVC runs one stage at a time, so with Ray this also trains the other experts that are due."""
    work = ExpertWork(backbone.revision)
    # Deciding hashes every task's rows, so it waits until Ray or an estimate needs the answer.
    due = cache(lambda: {found.task: found for found in due_experts(backbone, params)})
    chosen = list(due()) if params.compute.ray else [task]
    refuse_tasks(chosen, params)
    for other in chosen:
        if other != task:
            print(due()[other].describe())
    # The largest first, so that none is left running alone at the end.
    chosen.sort(key=lambda name: -len(read_table(layout.task_file(name), ["id"])))
    with Workers() as workers:
        # With the states at hand, `features` has announced this, or it takes little room.
        if any(*workers.run(work.lacking_states, [([task],)], "Counting", "job")):
            announce(work, workers, due())
        workers.run(work.train, [(name,) for name in chosen], "Experts", "expert")
