"""Progress and time left, on standard error."""

import sys
from collections.abc import Iterable
from typing import Any, TypeVar

from tqdm import tqdm

Item = TypeVar("Item")


def progress_bar(label: str, total: int | None, unit: str, **options: Any) -> "tqdm[Any]":
    """A bar that stays hidden for short work, and is sparing when it goes to a log."""
    interval = 0.2 if sys.stderr.isatty() else 20
    return tqdm(
        desc=label, total=total, unit=unit, delay=2, mininterval=interval, smoothing=0.05, **options
    )


def track(items: Iterable[Item], label: str, unit: str, total: int | None = None) -> Iterable[Item]:
    return progress_bar(label, total, unit, iterable=items)
