"""The cached tables of a stream, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from cvqa.backbones.reading import Flaw
from cvqa.core.errors import CvqaError
from cvqa.core.hashing import memory_priority
from cvqa.data.rows import read_rule
from cvqa.experts.opinion import Opinion
from cvqa.experts.vocabulary import Vocabulary
from cvqa.metrics.rules import ScoringRule
from cvqa.routing import top_logits
from cvqa.storage import layout
from cvqa.storage.archive import retirement_notes
from cvqa.storage.files import reading
from cvqa.storage.parquet import column_matrix, read_notes, read_rows, read_table

Rows = NDArray[np.intp]
Floats = NDArray[np.floating[Any]]

_IDENTITY = ("expert", "answers")
_INPUTS = {
    "question": (layout.embeddings_file, "question"),
    "fused": (layout.features_file, "fused"),
    "image": (layout.features_file, "pooled_image"),
}


class Tables:
    """Files are opened on first use, so a step opens only those that it may see."""

    def __init__(self, root: Path = Path()) -> None:
        self.root = root
        self._tasks: dict[str, TaskTables] = {}
        self._notes: dict[str, dict[str, Any]] = {}
        self._vocabularies: dict[str, Vocabulary] = {}

    def __getitem__(self, task: str) -> "TaskTables":
        if task not in self._tasks:
            self._tasks[task] = TaskTables(self, task)
        return self._tasks[task]

    def vocabulary(self, expert: str) -> Vocabulary:
        if expert not in self._vocabularies:
            self._vocabularies[expert] = Vocabulary.from_record(self._own_notes(expert))
        return self._vocabularies[expert]

    def read_cell(self, expert: str, task: str, columns: list[str]) -> pa.Table:
        self.cell_notes(expert, task)
        return read_table(self.root / layout.cell_file(expert, task), columns)

    def cell_notes(self, expert: str, task: str) -> dict[str, Any]:
        path = self.root / layout.cell_file(expert, task)
        notes, own = read_notes(path), self._own_notes(expert)
        if any(notes.get(key) != own[key] for key in _IDENTITY):
            raise CvqaError(f"{path} comes from another expert or vocabulary. Delete it and rerun.")
        return notes

    def _own_notes(self, expert: str) -> dict[str, Any]:
        if expert not in self._notes:
            notes = read_notes(path := self.root / layout.cell_file(expert, expert))
            if not all(key in notes for key in _IDENTITY):
                raise CvqaError(f"{path} is damaged: it names no expert. Delete it and rerun.")
            self._notes[expert] = notes
        return self._notes[expert]


@dataclass(frozen=True)
class _Cell:
    """What stays in memory of a cell. Its logits, which are nearly all of it, are read anew."""

    utilities: dict[str, Floats]
    top_logits: int | None
    listed: bool
    """Whether some rows list their own answers, in place of logits."""
    unfinished: dict[int, list[str]]
    """By row, the answers that the expert's limit cut short."""


class TaskTables:
    """What every expert says about one task. Rows are numbered as in its cells."""

    def __init__(self, tables: Tables, name: str) -> None:
        self.name, self._tables = name, tables
        own = tables.read_cell(name, name, ["id", "split"])
        self._id_column = own["id"]
        self.ids: list[str] = own["id"].to_pylist()
        self.splits = np.array(own["split"].to_pylist())
        self._inputs: dict[str, Floats] = {}
        self._cells: dict[str, _Cell] = {}
        self._flaws: dict[Path, dict[int, Flaw]] = {}
        self._priorities: dict[int, Floats] = {}

    def rows(self, *splits: str) -> Rows:
        return np.flatnonzero(np.isin(self.splits, splits))

    def priorities(self, seed: int) -> Floats:
        """Each row's fixed random place in the queue for memory, from 0 to 1."""
        if seed not in self._priorities:
            draws = [memory_priority(seed, self.name, question) for question in self.ids]
            self._priorities[seed] = np.array(draws)
        return self._priorities[seed]

    def column(self, name: str, rows: Rows) -> list[Any]:
        """One of the stream's columns: image, question, answers and so on."""
        return self._stream[name].take(rows).to_pylist()

    @cached_property
    def rule(self) -> ScoringRule:
        return read_rule(self._tables.root / layout.task_file(self.name))

    @cached_property
    def retired(self) -> dict[str, Any] | None:
        return retirement_notes(self.name, self._tables.root)

    @cached_property
    def proposals(self) -> list[list[str]]:
        found = self._aligned(layout.features_file(self.name), ["proposals"])["proposals"]
        return [[proposal["text"] for proposal in row] for row in found.to_pylist()]

    def inputs(self, names: Sequence[str], rows: Rows) -> Floats:
        """The router's input, (rows, width)."""
        for name in names:
            if name not in self._inputs:
                path, column = _INPUTS[name]
                self._inputs[name] = column_matrix(self._aligned(path(self.name), [column])[column])
        return np.hstack([self._inputs[name][rows] for name in names])

    def vectors(self, names: Sequence[str], rows: Rows) -> dict[str, Floats]:
        """The same inputs, apart. A task that was retired in format 1 has none."""
        path = self._tables.root / layout.features_file(self.name)
        if self.retired and "image" in names and "pooled_image" not in pq.read_schema(path).names:
            return {}
        return {name: self.inputs([name], rows) for name in names}

    def flaws(self, inputs: Sequence[str], rows: Rows) -> list[Flaw | None]:
        """What the backbone could not read of each row, or the encoder of the router's `inputs`."""
        found = self._flaws_in(layout.features_file(self.name))
        if "question" in inputs:
            found = found | self._flaws_in(layout.embeddings_file(self.name))
        return list(map(found.get, rows.tolist()))

    def unfinished(self, expert: str) -> dict[int, list[str]]:
        return self._cell(expert).unfinished

    def utilities(self, experts: Sequence[str], kind: str) -> Floats:
        """(rows, experts), where `kind` is `expected` or `top`."""
        return np.stack([self._cell(expert).utilities[kind] for expert in experts], axis=1)

    def opinion(self, expert: str, rows: Rows) -> Opinion:
        """From disk, for rows that are not training rows."""
        if not self._cell(expert).listed:
            return self._over_columns(expert, rows)
        path = self._tables.root / layout.cell_file(expert, self.name)
        found = read_rows(path, ["answers", "log_probs"], rows)
        pairs = zip(*found.drop_null().to_pydict().values(), strict=True)
        size = len(self._tables.vocabulary(expert))
        lists = Opinion.of_lists([list(zip(*row, strict=True)) for row in pairs], size)
        if (listed := found["answers"].is_valid().to_numpy()).all():
            return lists
        return Opinion.of_both(listed, lists, self._over_columns(expert, rows[~listed]))

    def _over_columns(self, expert: str, rows: Rows) -> Opinion:
        logits = self.logits(expert, rows)
        slots = logits.shape[1] - len(self._tables.vocabulary(expert))
        return Opinion(logits, [self.proposals[row][:slots] for row in rows.tolist()])

    def logits(self, expert: str, rows: Rows) -> Floats:
        """(rows, the expert's columns), for held-out rows that do not list their answers."""
        path = self._tables.root / layout.cell_file(expert, self.name)
        count, answers = self._cell(expert).top_logits, len(self._tables.vocabulary(expert))
        found = read_rows(path, top_logits.COLUMNS if count else ["logits"], rows)
        if count:
            return top_logits.restore_logits(found, answers, count)
        logits = column_matrix(found["logits"])
        if len(rows) and logits.shape[1] - answers not in (0, len(self.proposals[rows[0]])):
            raise CvqaError(f"{path} has logits for another vocabulary. Delete it and rerun.")
        return logits

    def _flaws_in(self, path: Path) -> dict[int, Flaw]:
        if path not in self._flaws:
            names, flaws = self._column_names(path), []
            if "flaw" in names:
                flaws = self._aligned(path, ["flaw"])["flaw"].to_pylist()
            elif "truncated" in names:  # All that an older archive of a retired task records.
                cut = self._aligned(path, ["truncated"])["truncated"].to_pylist()
                flaws = [own and Flaw.LONG_QUESTION for own in cut]
            self._flaws[path] = {row: Flaw(own) for row, own in enumerate(flaws) if own}
        return self._flaws[path]

    def _column_names(self, path: Path) -> list[str]:
        with reading(self._tables.root / path, pa.ArrowException):
            return pq.read_schema(self._tables.root / path).names

    @cached_property
    def _stream(self) -> pa.Table:
        return self._aligned(layout.task_file(self.name), None).combine_chunks()

    def _cell(self, expert: str) -> _Cell:
        if expert not in self._cells:
            notes = self._tables.cell_notes(expert, self.name)
            path = self._tables.root / layout.cell_file(expert, self.name)
            cell = read_table(path, ["id", "expected_score", "top_score"])
            if not cell["id"].equals(self._id_column):
                raise CvqaError(f"{path} holds other questions. Delete it and rerun.")
            utilities = {kind: cell[f"{kind}_score"].to_numpy() for kind in ("expected", "top")}
            unfinished = {}
            if "unfinished" in pq.read_schema(path).names:
                by_row = read_table(path, ["unfinished"])["unfinished"].to_pylist()
                unfinished = {row: own for row, own in enumerate(by_row) if own}
            self._cells[expert] = _Cell(
                utilities, notes.get("top_logits"), notes.get("listed", False), unfinished
            )
        return self._cells[expert]

    def _aligned(self, path: Path, columns: list[str] | None) -> pa.Table:
        ids = read_table(self._tables.root / path, ["id"])["id"]
        places = pc.index_in(self._id_column, ids.combine_chunks())
        if places.null_count:
            raise CvqaError(f"{path} and the tables hold different questions. Run `dvc repro`.")
        return read_rows(self._tables.root / path, columns, places.to_numpy())
