"""Train one task's expert, unless the store has it. With Ray, train all that are due at once."""

from cvqa.pipeline.jobs.announcing import announce
from cvqa.pipeline.jobs.experts import ExpertWork
from cvqa.pipeline.jobs.stale import stale_experts
from cvqa.pipeline.jobs.workers import Workers
from cvqa.storage import layout
from cvqa.storage.archive import Archive, is_retired
from cvqa.storage.files import copy
from cvqa.storage.parquet import read_notes, read_table


def main(name: str) -> None:
    if is_retired(name):
        copy(Archive(name).expert, layout.EXPERTS / name)
        return
    work = ExpertWork(read_notes(layout.features_file(name))["revision"])
    if not work.is_stored(name):
        others = stale_experts() if work.compute.ray else []
        due = {name, *(task for task in others if not (is_retired(task) or work.is_stored(task)))}
        # The largest first, so that none is left running alone at the end.
        ordered = sorted(due, key=lambda task: -len(read_table(layout.task_file(task), ["id"])))
        with Workers() as workers:
            # With the states at hand, `features` has announced this, or it takes little room.
            if any(*workers.run(work.lacking_states, [([name],)], "Counting", "job")):
                announce(work, workers, [t for t in {name, *stale_experts()} if not is_retired(t)])
            workers.run(work.train, [(task,) for task in ordered], "Experts", "expert")
    work.unpack(name, layout.EXPERTS / name)
