"""Timing work, and naming the machine that did it."""

import os
import platform
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from cvqa.backbones.device import describe_device


class Ledger:
    """Seconds and passes, by kind of pass."""

    def __init__(self) -> None:
        self.passes: Counter[str] = Counter()
        self.seconds: defaultdict[str, float] = defaultdict(float)

    @contextmanager
    def timing(self, kind: str, passes: int) -> Iterator[None]:
        started = _now()
        yield
        self.seconds[kind] += _now() - started
        self.passes[kind] += passes

    def warmed(self, kind: str, passes: int, work: Callable[[slice], object]) -> None:
        """Time `work` on the first `passes` rows, after a run on two has loaded the weights."""
        work(slice(2))
        with self.timing(kind, passes):
            work(slice(passes))

    def rates(self) -> dict[str, float]:
        """Passes a second."""
        return {kind: count / self.seconds[kind] for kind, count in self.passes.items()}


def seconds_at(passes: dict[str, int], rates: dict[str, float]) -> float:
    return sum(count / rates[kind] for kind, count in passes.items() if count)


def hardware(device: torch.device) -> dict[str, Any]:
    return {
        "processor": _processor(),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "load_average": os.getloadavg()[0] if hasattr(os, "getloadavg") else None,
        "device": describe_device(device),
        "system": platform.system(),
        "versions": {name: version(name) for name in ("torch", "transformers", "peft")},
    }


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def _now() -> float:
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter()
