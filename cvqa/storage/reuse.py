"""Tables that are computed once, then found in the workspace or in the store."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from cvqa.core.errors import CvqaError
from cvqa.storage.files import copy, remove
from cvqa.storage.parquet import is_sound, read_notes, read_table, write_table
from cvqa.storage.store import store_path


def reuse(path: Path, key: str) -> bool:
    """Make `path` hold the table whose inputs hash to `key`, if it or the store has that."""
    stored = _stored(key)
    if _holds(path, key):
        if not stored.exists():
            copy(path, stored)
        return True
    if found := _holds(stored, key):
        copy(stored, path)
    return found


def collect(path: Path, key: str) -> None:
    """`reuse`, for a table that a job has just stored."""
    if not reuse(path, key):
        raise CvqaError(f"{_stored(key)} went from the store while it was needed. Run this again.")


def is_stored(key: str) -> bool:
    return _holds(_stored(key), key)


def store_table(key: str, table: pa.Table, **notes: Any) -> None:
    write_table(_stored(key), table, key=key, **notes)


def stored_table(key: str, compute: Callable[[], pa.Table]) -> pa.Table:
    """The table whose inputs hash to `key`, for a caller that keeps no copy of it."""
    with suppress(CvqaError):
        if read_notes(_stored(key)).get("key") == key:
            return read_table(_stored(key))
    store_table(key, compute())
    return read_table(_stored(key))


def keep_only(folder: Path, names: Iterable[str]) -> None:
    """Clear what removed tasks left in a folder that DVC does not wipe."""
    wanted = set(names)
    for path in folder.iterdir():
        if path.name not in wanted:
            remove(path)


def _stored(key: str) -> Path:
    return store_path("tables", key[:2], f"{key}.parquet")


def _holds(path: Path, key: str) -> bool:
    try:
        return read_notes(path).get("key") == key and is_sound(path)
    except CvqaError:
        return False
