"""The cached tables of a stream, as arrays."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from cvqa.errors import CvqaError
from cvqa.parquet import column_matrix, read_notes, read_table
from cvqa.project import layout

Rows = NDArray[np.intp]
Floats = NDArray[np.floating[Any]]


class Tables:
    """Files are opened on first use, so a step opens only those that it may see."""

    def __init__(self, root: Path = Path()) -> None:
        self.root = root
        self._tasks: dict[str, TaskTables] = {}
        self._notes: dict[str, dict[str, Any]] = {}

    def __getitem__(self, task: str) -> "TaskTables":
        if task not in self._tasks:
            self._tasks[task] = TaskTables(self, task)
        return self._tasks[task]

    def answers(self, expert: str) -> list[str]:
        return self._own_notes(expert)["answers"]

    def read_cell(self, expert: str, task: str, columns: list[str]) -> pa.Table:
        path = self.root / layout.cell_file(expert, task)
        notes, own = read_notes(path), self._own_notes(expert)
        if any(notes[key] != own[key] for key in ("expert", "answers")):
            raise CvqaError(f"{path} comes from another expert or vocabulary. Delete it and rerun.")
        return read_table(path, columns)

    def _own_notes(self, expert: str) -> dict[str, Any]:
        if expert not in self._notes:
            self._notes[expert] = read_notes(self.root / layout.cell_file(expert, expert))
        return self._notes[expert]


class TaskTables:
    """What every expert says about one task. Rows are numbered as in its cells."""

    def __init__(self, tables: Tables, name: str) -> None:
        self.name, self._tables = name, tables
        own = tables.read_cell(name, name, ["id", "split"])
        self._id_column = own["id"]
        self.ids: list[str] = own["id"].to_pylist()
        self._splits = np.array(own["split"].to_pylist())
        self._held_out_place = np.cumsum(self._splits != "train") - 1
        self._arrays: dict[tuple[str, str], Floats] = {}

    def rows(self, *splits: str) -> Rows:
        return np.flatnonzero(np.isin(self._splits, splits))

    @cached_property
    def data(self) -> dict[str, list[Any]]:
        """The stream's columns: image, question, answers and so on."""
        return self._aligned(layout.task_file(self.name)).to_pydict()

    def column(self, name: str, rows: Rows) -> list[Any]:
        return [self.data[name][row] for row in rows]

    @cached_property
    def proposals(self) -> list[list[str]]:
        found = self._aligned(layout.features_file(self.name), "proposals")["proposals"]
        return [[proposal["text"] for proposal in row] for row in found.to_pylist()]

    def inputs(self, names: Sequence[str], rows: Rows) -> Floats:
        """The router's input, (rows, width)."""
        for name in names:
            if ("", name) not in self._arrays:
                path = layout.features_file if name == "fused" else layout.embeddings_file
                self._arrays["", name] = column_matrix(self._aligned(path(self.name), name)[name])
        return np.hstack([self._arrays["", name][rows] for name in names])

    def utilities(self, experts: Sequence[str], kind: str) -> Floats:
        """(rows, experts), where `kind` is `expected` or `top`."""
        return np.stack([self._cell_array(expert, f"{kind}_score") for expert in experts], axis=1)

    def logits(self, expert: str, rows: Rows) -> Floats:
        """(rows, the expert's columns), for rows that are not training rows."""
        return self._cell_array(expert, "logits")[self._held_out_place[rows]]

    def _cell_array(self, expert: str, column: str) -> Floats:
        if (expert, column) not in self._arrays:
            cell = self._tables.read_cell(expert, self.name, ["id", column])
            if not cell["id"].equals(self._id_column):
                raise CvqaError(f"{layout.cell_file(expert, self.name)} holds other questions.")
            values = column_matrix(cell[column]) if column == "logits" else cell[column].to_numpy()
            self._arrays[expert, column] = values
        return self._arrays[expert, column]

    def _aligned(self, path: Path, *columns: str) -> pa.Table:
        table = read_table(self._tables.root / path, ["id", *columns] if columns else None)
        place = {question: row for row, question in enumerate(table["id"].to_pylist())}
        if not all(question in place for question in self.ids):
            raise CvqaError(f"{path} and the tables hold different questions. Run `dvc repro`.")
        return table.take([place[question] for question in self.ids])
