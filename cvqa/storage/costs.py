"""What training cost. No two runs measure the same, so this stays out of byte-stable outputs."""

import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from cvqa.core.errors import CvqaError
from cvqa.storage import kinds
from cvqa.storage.files import read_record, write_record
from cvqa.storage.layout import expert_digest
from cvqa.storage.store import store_path


@dataclass(frozen=True)
class Cost:
    seconds: float = 0.0
    peak_bytes: int | None = None
    """Of the whole process, backbone included. None where the system does not tell."""

    def __add__(self, other: Self) -> "Cost":
        peaks = [peak for peak in (self.peak_bytes, other.peak_bytes) if peak]
        return Cost(self.seconds + other.seconds, max(peaks, default=None))


def peak_resident_bytes() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def record_expert_cost(folder: Path, cost: Cost) -> None:
    write_record(_cost_file(folder), asdict(cost))


def expert_cost(folder: Path) -> Cost | None:
    """None for an expert that was trained on another machine, or whose store was cleared."""
    try:
        return Cost(**read_record(_cost_file(folder)))
    except CvqaError:
        return None


def _cost_file(folder: Path) -> Path:
    return store_path(kinds.COSTS.folder, f"{expert_digest(folder)}.json")
