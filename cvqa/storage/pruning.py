"""Deleting results that are not needed, and only those that cvqa wrote."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cvqa.core.errors import CvqaError
from cvqa.storage import kinds
from cvqa.storage.files import PARTIAL, clear_abandoned
from cvqa.storage.parquet import read_notes
from cvqa.storage.store import Kind, store_path

# Only these folders are ever touched, whatever else CVQA_CACHE may hold.
FOLDERS = {
    "images": "the frozen layers' states of images",
    "questions": "the frozen layers' states of questions",
    "tables": "features, cells and other tables",
    "experts": "trained experts",
    "checkpoints": "experts in training",
    "routers": "routers of earlier steps",
    "baselines": "baselines' steps",
    "joint": "SigLIP's embeddings",
    "cues": "a model's replies, which may have been paid for",
    "costs": "how long experts took",
    "hashes": "hashes of your files",
    "sound-images": "images that were checked",
}
_DAY = 86_400
# An entry is named by its key, and so are any folders above it, but for the two of SigLIP's.
_ENTRY = r"(([0-9a-f]{2}|[0-9a-f]{16}|[0-9a-f]{64}|texts|images)/)*[0-9a-f]{16,64}"


@dataclass(frozen=True)
class StoredFile:
    kind: str
    path: Path
    size: int
    used: float
    """When it was last written, or read if the file system records that."""
    partial: bool


def entries() -> Iterator[StoredFile]:
    for kind in FOLDERS:
        root, own = store_path(kind), _own_names(kind)
        for folder, _, names in os.walk(root):
            for path in (Path(folder, name) for name in names):
                inside = path.relative_to(root)
                partial = any(map(PARTIAL.fullmatch, inside.parts))
                if partial or own.fullmatch(inside.as_posix()):
                    with suppress(FileNotFoundError):  # A run may be using the store.
                        stat = path.lstat()
                        used = max(stat.st_atime, stat.st_mtime)
                        yield StoredFile(kind, path, stat.st_size, used, partial)


def _own_names(folder: str) -> re.Pattern[str]:
    held = (k for k in vars(kinds).values() if isinstance(k, Kind) and k.folder == folder)
    # An entry with no suffix is a folder of tables.
    suffixes = {re.escape(kind.suffix or ".parquet") for kind in held}
    return re.compile(f"{_ENTRY}({'|'.join(suffixes)})")


def prune(*, days: float | None, most_bytes: float | None, cues: bool) -> int:
    """Delete what went unused for `days`, then the least recently used. Return the bytes freed."""
    found, now, freed = sorted(entries(), key=lambda entry: entry.used), time.time(), 0
    total = sum(entry.size for entry in found)
    # A cost is a few bytes, and cannot be measured again.
    spared = {"costs"} if cues else {"costs", "cues"}
    for entry in found:
        age = (now - entry.used) / _DAY
        abandoned = entry.partial and age > 1
        unwanted = (days is not None and age >= days) or (
            most_bytes is not None and total - freed > most_bytes
        )
        if abandoned or (unwanted and entry.kind not in spared):
            entry.path.unlink(missing_ok=True)
            freed += entry.size
            if entry.partial and PARTIAL.fullmatch(entry.path.parent.name):
                with suppress(OSError):  # It goes with its last file.
                    entry.path.parent.rmdir()
    return freed


def keep_only(folder: Path, names: Iterable[str]) -> None:
    """Clear the tables that removed tasks left in a folder that DVC does not wipe."""
    clear_abandoned(folder)
    for path in set(folder.iterdir()) - {folder / name for name in names}:
        if path.is_dir() and not path.is_symlink():
            keep_only(path, [])
            with suppress(OSError):  # It holds files of the user's.
                path.rmdir()
        elif path.suffix == ".parquet":
            with suppress(CvqaError):
                read_notes(path)  # Only cvqa's tables have them.
                path.unlink()
