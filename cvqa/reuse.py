"""Tables that are computed once, then found in the workspace or in the store."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pyarrow as pa

from cvqa.errors import CvqaError
from cvqa.files import copy, remove
from cvqa.parquet import read_notes, read_table, write_table
from cvqa.store import store_path


def reuse_or_compute(path: Path, key: str, compute: Callable[[], pa.Table], **notes: Any) -> bool:
    """Make `path` hold the table whose inputs hash to `key`. Say whether it had to be computed."""
    stored = _stored(key)
    if _holds(path, key):
        if not _holds(stored, key):
            copy(path, stored)
        return False
    if missing := not _holds(stored, key):
        write_table(stored, compute(), key=key, **notes)
    copy(stored, path)
    return missing


def stored_table(key: str, compute: Callable[[], pa.Table]) -> pa.Table:
    """The table whose inputs hash to `key`, for a caller that keeps no copy of it."""
    if not _holds(stored := _stored(key), key):
        write_table(stored, compute(), key=key)
    return read_table(stored)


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
        return read_notes(path).get("key") == key
    except CvqaError:
        return False
