"""The rows that a step may remember from earlier tasks.

Each row has a fixed random priority, and memory keeps the lowest. That is a uniform sample, and
as memory is shared among more tasks it only loses rows: none comes back once dropped.
"""

from collections.abc import Sequence

import numpy as np

from cvqa.core.errors import CvqaError
from cvqa.routing.params import RouterParams
from cvqa.routing.tables import Rows, Tables, TaskTables

_SPLITS = {"train": ["train"], "val": ["val"], "both": ["train", "val"]}


def router_rows(tables: Tables, seen: Sequence[str], params: RouterParams) -> dict[str, Rows]:
    """All of the last task's rows, and an equal share of the replay buffer for each before it."""
    *earlier, newest = seen
    replayed = {name: replayed_rows(tables[name], len(earlier), params) for name in earlier}
    if not len(own := _by_priority(tables[newest], params)):
        raise CvqaError(
            f"router.rows is {params.rows}, but {newest} has no such row that is not reserved. "
            "Set it to both, or lower expert.reserved_share."
        )
    return replayed | {newest: own}


def replayed_rows(task: TaskTables, among: int, params: RouterParams) -> Rows:
    """A task's share of a replay buffer that `among` tasks share."""
    return _by_priority(task, params)[: params.replay_rows // among]


def _by_priority(task: TaskTables, params: RouterParams) -> Rows:
    rows = task.rows(*_SPLITS[params.rows])
    return rows[np.argsort(task.priorities(params.seed)[rows])]


def calibration_rows(
    tables: Tables, seen: Sequence[str], params: RouterParams
) -> tuple[dict[str, Rows], float]:
    """All of the last task's reserved rows and a uniform sample of earlier ones, with its rate."""
    reserved = {name: tables[name].rows("reserved") for name in seen}
    draws = {name: tables[name].priorities(params.seed)[reserved[name]] for name in seen[:-1]}
    ranked = np.sort(np.concatenate([[], *draws.values()]))
    rate = float(ranked[params.calibration_rows]) if len(ranked) > params.calibration_rows else 1.0
    kept = {name: reserved[name][priority < rate] for name, priority in draws.items()}
    return {**reserved, **kept}, rate
