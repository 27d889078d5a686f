"""Hashes that are the same in every process: content keys, seeds and sampling order."""

import hashlib
import json
from pathlib import Path


def digest(*parts: object) -> str:
    """SHA-256 of values that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def folder_digest(folder: Path) -> str:
    files = (path for path in folder.rglob("*") if path.is_file())
    return digest({path.relative_to(folder).as_posix(): file_digest(path) for path in files})


def derive_seed(*parts: object) -> int:
    return int(digest(*parts)[:15], 16)


def fraction(*parts: object) -> float:
    """A number in [0, 1), uniform over inputs: a random draw that depends on nothing else."""
    return int(digest(*parts)[:13], 16) / 16**13


def memory_priority(seed: int, task: str, question: str) -> float:
    """A row's fixed place in the queue for memory, the same for routers and baselines."""
    return fraction("memory", seed, task, question)
