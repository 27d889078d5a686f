"""Small facts about files, remembered in the store so that the files need not be read again."""

import os
import sqlite3
import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

from cvqa.core.batching import chunks
from cvqa.core.hashing import file_digest
from cvqa.core.progress import progress_bar
from cvqa.storage import kinds
from cvqa.storage.files import settled_stamp
from cvqa.storage.store import StoreEntry

THREADS = min(8, os.cpu_count() or 1)
_BATCH = 512


class Memo:
    """Texts by key, in one SQLite file. Any failure is only a miss, and so is a damaged row."""

    def __init__(self, entry: StoreEntry) -> None:
        try:
            entry.path.parent.mkdir(parents=True, exist_ok=True)
            self._database = _connect(entry.path)
        except (OSError, sqlite3.Error) as error:
            if type(error) is sqlite3.DatabaseError:  # Damaged, as opposed to busy or read-only.
                with suppress(OSError):
                    entry.path.unlink()
            self._database = _connect(":memory:")

    def get(self, key: str | None) -> str | None:
        with suppress(sqlite3.Error):
            query = "SELECT value, checksum FROM facts WHERE key = ?"
            for value, checksum in self._database.execute(query, [key]):
                if checksum == _checksum(key, value):
                    return value
        return None

    def add(self, facts: Mapping[str, str]) -> None:
        rows = ((key, value, _checksum(key, value)) for key, value in facts.items())
        with suppress(sqlite3.Error), self._database:
            self._database.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?, ?)", rows)

    def close(self) -> None:
        self._database.close()


def hash_files(paths: Sequence[Path]) -> dict[Path, str | OSError]:
    """Each file's SHA-256, or why it has none. Only those whose size or times changed are read."""
    found: dict[Path, str | OSError] = {}
    with (
        closing(Memo(kinds.FILE_HASHES.entry())) as memo,
        ThreadPoolExecutor(THREADS) as pool,
        progress_bar("Hashing files", len(paths), "file") as bar,
    ):
        for batch in chunks(paths, _BATCH):
            stamps = {path: settled_stamp(path) for path in batch}
            found |= {path: known for path in batch if (known := memo.get(stamps[path]))}
            new = [path for path in batch if path not in found]
            found |= zip(new, pool.map(_hash, new), strict=True)
            facts = ((stamps[path], found[path]) for path in new)
            memo.add({stamp: own for stamp, own in facts if stamp and isinstance(own, str)})
            bar.update(len(batch))
    return found


def _hash(path: Path) -> str | OSError:
    try:
        if not path.is_file():  # A dangling link, or a pipe on which reading would hang.
            return OSError(None, "it is not a file", str(path))
        return file_digest(path)
    except OSError as error:
        return error


def _checksum(key: object, value: object) -> int:
    return zlib.crc32(ascii((key, value)).encode())


def _connect(path: Path | str) -> sqlite3.Connection:
    database = sqlite3.connect(path)
    database.execute(
        "CREATE TABLE IF NOT EXISTS facts (key TEXT PRIMARY KEY, value TEXT, checksum INTEGER)"
    )
    return database
