"""All that the router may read at one step: the newest task's rows, and the buffer."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cvqa.core.hashing import digest
from cvqa.routing.buffer import router_rows
from cvqa.routing.params import RouterParams
from cvqa.routing.tables import Floats, Rows, Tables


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

    @property
    def digest(self) -> str:
        arrays = (np.ascontiguousarray(own) for own in (self.task, self.inputs, self.utilities))
        return digest(self.seen, list(self.widths), [hashlib.sha256(a.data).hexdigest() for a in arrays])
