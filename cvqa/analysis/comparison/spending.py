"""What our own experts cost to train."""

import math
from collections.abc import Sequence
from pathlib import Path

from safetensors import SafetensorError, safe_open

from cvqa.analysis.comparison.results import Spending
from cvqa.storage import layout
from cvqa.storage.costs import Cost, expert_cost
from cvqa.storage.files import reading

_WEIGHT_FILES = ("adapter_model.safetensors", "head.safetensors")


def our_spending(root: Path, tasks: Sequence[str]) -> Spending:
    folders = [root / layout.EXPERTS / task for task in tasks]
    count = sum(_parameters(folder / name) for folder in folders for name in _WEIGHT_FILES)
    known = [cost for folder in folders if (cost := expert_cost(folder))]
    if len(known) < len(folders):  # A sum over some of the experts would flatter us.
        return Spending(trained_parameters=count, seconds=None, peak_bytes=None)
    total = sum(known, Cost())
    return Spending(trained_parameters=count, seconds=total.seconds, peak_bytes=total.peak_bytes)


def _parameters(path: Path) -> int:
    with reading(path, SafetensorError), safe_open(path, "numpy") as file:
        names = file.keys()
        return sum(math.prod(file.get_slice(name).get_shape()) for name in names)
