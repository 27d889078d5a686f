"""A step reads experts 1..s, task s and its memory, and nothing else."""

import shutil

import numpy as np
import pyarrow as pa
import pytest

from cvqa.core.errors import CvqaError
from cvqa.routing.buffer import RouterExamples, calibration_rows, router_rows
from cvqa.routing.calibration import calibrate_stream
from cvqa.routing.params import AbstainParams, AggregateParams, RouterParams
from cvqa.routing.router import train_routers
from cvqa.routing.tables import Tables
from cvqa.storage import layout
from cvqa.storage.parquet import read_notes, read_table, write_table

TASKS = ["exist", "color", "count"]
PARAMS = RouterParams(buffer=10, calibration_share=0.2, min_steps=5)


def remembered(tables, seen, params):
    kinds = router_rows(tables, seen, params), calibration_rows(tables, seen, params)[0]
    return {(task, tables[task].ids[row]) for kind in kinds for task in seen for row in kind[task]}


@pytest.mark.parametrize("buffer", [0, 1, 7, 20, 10_000])
def test_memory_keeps_to_its_budget_and_never_regains_a_row(smoke_project, buffer):
    tables, params = Tables(smoke_project), RouterParams(buffer=buffer)
    at_hand = remembered(tables, TASKS[:1], params)
    for count in (2, 3):
        now = remembered(tables, TASKS[:count], params)
        past = {row for row in now if row[0] != TASKS[count - 1]}
        assert past <= at_hand
        assert min(buffer // 2, 40) <= len(past) <= buffer
        at_hand = now


def test_corrupting_all_else_changes_nothing(smoke_project, tmp_path):
    clean, seen = Tables(smoke_project), TASKS[:2]
    allowed, routers = remembered(clean, seen, PARAMS), train_routers(clean, seen, PARAMS)
    shutil.copytree(smoke_project / "data", tmp_path / "data")
    for path in (tmp_path / "data").rglob("*.parquet"):
        if "count" in (path.stem, path.parent.name):
            path.write_bytes(b"not yet")
        elif path.stem in seen:
            table = read_table(path)
            hidden = np.flatnonzero(
                [(path.stem, q) not in allowed for q in table["id"].to_pylist()]
            )
            for name in set(table.column_names) - {"id", "split"}:
                rows = hidden[table[name].is_valid().to_numpy()[hidden]]
                order = np.arange(len(table))
                order[rows] = np.roll(rows, 1)
                table = table.set_column(
                    table.column_names.index(name), name, table[name].take(order)
                )
            write_table(path, table, **read_notes(path))
    corrupt = Tables(tmp_path)
    assert (
        corrupt["exist"].utilities(seen, "expected") != clean["exist"].utilities(seen, "expected")
    ).any()

    def step(tables):
        # A selector is a summary of its own task, made at that task's step.
        judge = calibrate_stream(
            tables, routers, PARAMS, AggregateParams(selector=False), AbstainParams(risk=0.9)
        )
        gathered = RouterExamples.gather(tables, seen, PARAMS)
        return judge.last, gathered.inputs.tolist(), gathered.utilities.tolist()

    assert step(corrupt) == step(clean)


def test_a_cell_from_another_vocabulary_or_other_rows_is_refused(smoke_project, tmp_path):
    shutil.copytree(smoke_project / "data", tmp_path / "data")
    path = tmp_path / layout.cell_file("exist", "color")
    table, notes = read_table(path), read_notes(path)
    write_table(path, table, **notes | {"answers": notes["answers"][::-1]})
    with pytest.raises(CvqaError, match="another expert or vocabulary"):
        Tables(tmp_path)["color"].utilities(TASKS, "top")
    write_table(path, pa.concat_tables([table[1:], table[:1]]), **notes)
    with pytest.raises(CvqaError, match="holds other questions"):
        Tables(tmp_path)["color"].utilities(TASKS, "top")
