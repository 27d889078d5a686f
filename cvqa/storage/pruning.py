"""The store's size, and making it smaller."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cvqa.storage.store import store_path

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


@dataclass(frozen=True)
class StoredFile:
    kind: str
    path: Path
    size: int
    used: float
    """When it was last written, or read if the file system records that."""


def entries() -> Iterator[StoredFile]:
    for kind in FOLDERS:
        for folder, _, names in os.walk(store_path(kind)):
            for name in names:
                with suppress(FileNotFoundError):  # A run may be using the store.
                    stat = (path := Path(folder, name)).lstat()
                    yield StoredFile(kind, path, stat.st_size, max(stat.st_atime, stat.st_mtime))


def prune(*, days: float | None, most_bytes: float | None, cues: bool) -> int:
    """Delete what went unused for `days`, then the least recently used. Return the bytes freed."""
    found, now, freed = sorted(entries(), key=lambda entry: entry.used), time.time(), 0
    total = sum(entry.size for entry in found)
    # A cost is a few bytes, and cannot be measured again.
    spared = {"costs"} if cues else {"costs", "cues"}
    for entry in found:
        age = (now - entry.used) / _DAY
        abandoned = entry.path.suffix == ".partial" and age > 1
        unwanted = (days is not None and age >= days) or (
            most_bytes is not None and total - freed > most_bytes
        )
        if abandoned or (unwanted and entry.kind not in spared):
            entry.path.unlink(missing_ok=True)
            freed += entry.size
    return freed
