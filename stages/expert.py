"""Train one task's expert, unless the store has it. With Ray, train all that are due at once."""

from cvqa.files import copy
from cvqa.parquet import read_notes, read_table
from cvqa.project import layout
from cvqa.retirement.archive import Archive, is_retired
from cvqa.work.announcing import announce
from cvqa.work.experts import ExpertWork
from cvqa.work.stale import stale_experts
from cvqa.work.workers import Workers


def main(name: str) -> None:
    if is_retired(name):
        copy(Archive(name).expert, layout.EXPERTS / name)
        return
    work = ExpertWork(read_notes(layout.features_file(name))["revision"])
    if not work.is_stored(name):
        others = stale_experts() if work.bench.compute.ray else []
        due = {name, *(task for task in others if not (is_retired(task) or work.is_stored(task)))}
        # The largest first, so that none is left running alone at the end.
        ordered = sorted(due, key=lambda task: -len(read_table(layout.task_file(task), ["id"])))
        with Workers() as workers:
            # With the states at hand, `features` has announced this, or it takes little room.
            if any(*workers.run(work.lacking_states, [([name],)], "Counting", "job")):
                announce(work, workers, [t for t in {name, *stale_experts()} if not is_retired(t)])
            workers.run(work.train, [(task,) for task in ordered], "Experts", "expert")
    work.unpack(name, layout.EXPERTS / name)
