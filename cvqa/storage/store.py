"""The store: results kept outside the workspace, under a key made of all that decides them.

    entry = kinds.CELLS.entry(expert, rows, settings)
    table = entry.table(compute)

It only saves time. An entry that is missing or damaged is computed again.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
from platformdirs import user_cache_path

from cvqa.core.errors import CvqaError
from cvqa.core.hashing import digest
from cvqa.storage.files import copy
from cvqa.storage.parquet import read_notes, read_table, write_table


def store_path(*parts: str) -> Path:
    root = os.environ.get("CVQA_CACHE") or user_cache_path("cvqa")
    return Path(root).expanduser().joinpath(*parts)


@dataclass(frozen=True)
class Kind:
    """One kind of result. `cvqa.storage.kinds` lists them all."""

    name: str
    folder: str
    suffix: str
    version: int = 1
    builds_on: "Kind | None" = None

    @property
    def versions(self) -> dict[str, int]:
        """Its own, and those of the kinds that it is computed from."""
        return {**(self.builds_on.versions if self.builds_on else {}), self.name: self.version}

    def entry(self, *inputs: object) -> "StoreEntry":
        """`inputs` are the contents and settings that decide the result, as values for JSON."""
        return self.at(digest(self.versions, inputs))

    def at(self, key: str) -> "StoreEntry":
        return StoreEntry(key, store_path(self.folder, key[:2], key + self.suffix))


@dataclass(frozen=True)
class StoreEntry:
    """The place of one result. The methods are for results that are tables."""

    key: str
    path: Path

    def has_table(self) -> bool:
        return self._is_in(self.path)

    def write_table(self, table: pa.Table, **notes: Any) -> None:
        write_table(self.path, table, key=self.key, **notes)

    def table(self, compute: Callable[[], pa.Table]) -> pa.Table:
        if not self.has_table():
            self.write_table(compute())
        return read_table(self.path)

    def restore(self, output: Path) -> bool:
        """Make `output` hold this table, if it or the store has it. The store then has it too."""
        if self._is_in(output):
            if not self.path.exists():
                copy(output, self.path)
            return True
        if found := self.has_table():
            copy(self.path, output)
        return found

    def deliver(self, output: Path) -> None:
        """`restore`, for a table that a job has just stored."""
        if not self.restore(output):
            raise CvqaError(f"{self.path} went from the store while it was needed. Run this again.")

    def _is_in(self, path: Path) -> bool:
        with suppress(CvqaError):
            return read_notes(path).get("key") == self.key
        return False
