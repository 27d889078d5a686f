"""All that the router may read at one step: the newest task's rows, and the buffer."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from cvqa.routing.buffer import router_rows
from cvqa.routing.params import RouterParams
from cvqa.routing.tables import Floats, Rows, Tables
from cvqa.storage.parquet import column_matrix, matrix_column, read_notes, read_table, write_table


@dataclass(frozen=True)
class RouterExamples:
    seen: list[str]
    """The tasks so far, which are also the experts. The last is the one being learned."""
    task: Rows
    """(rows,): each row's place in `seen`."""
    inputs: Floats
    """(rows, width)"""
    utilities: Floats
    """(rows, experts)"""
    widths: Sequence[int] = ()
    """Of the parts of an input."""

    @classmethod
    def gather(cls, tables: Tables, seen: Sequence[str], params: RouterParams) -> Self:
        chosen = [(tables[name], rows) for name, rows in router_rows(tables, seen, params).items()]
        newest, own = chosen[-1]
        return cls(
            list(seen),
            np.repeat(np.arange(len(seen)), [len(rows) for _, rows in chosen]),
            np.vstack([task.inputs(params.inputs, rows) for task, rows in chosen]),
            np.vstack([task.utilities(seen, params.utility)[rows] for task, rows in chosen]),
            [newest.inputs([name], own[:1]).shape[1] for name in params.inputs],
        )

    def write(self, path: Path, earlier: Sequence[str]) -> None:
        """`earlier` holds the hashes of the steps before, since the router starts from theirs."""
        columns = {
            "task": self.task,
            "inputs": matrix_column(self.inputs),
            "utilities": matrix_column(self.utilities),
        }
        notes = {"seen": self.seen, "earlier": list(earlier), "widths": list(self.widths)}
        write_table(path, pa.table(columns), **notes)

    @classmethod
    def read(cls, path: Path) -> Self:
        table, notes = read_table(path), read_notes(path)
        inputs, utilities = map(column_matrix, (table["inputs"], table["utilities"]))
        return cls(
            notes["seen"], table["task"].to_numpy(), inputs, utilities, notes.get("widths", ())
        )
