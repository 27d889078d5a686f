"""What the user sees of long work: sizes, times, warnings, and a bar or a few lines of a log."""

import sys
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, TypeVar

from tqdm import tqdm

from cvqa.core.escaping import one_line

Item = TypeVar("Item")

_FIRST_LINE, _LONGEST_SILENCE = 10, 3600  # Seconds.


def progress_bar(label: str, total: int | None, unit: str, **options: Any) -> "tqdm[Any]":
    """It stays hidden for short work. `options` are tqdm's."""
    kind = tqdm if sys.stderr.isatty() else _LoggedProgress
    return kind(desc=one_line(label), total=total, unit=unit, delay=2, smoothing=0.05, **options)


def track(items: Iterable[Item], label: str, unit: str, total: int | None = None) -> Iterator[Item]:
    with progress_bar(label, total, unit, iterable=items) as bar:
        yield from bar


def print_warning(sentence: str) -> None:
    tqdm.write(f"warning: {one_line(sentence)}", file=sys.stderr)


class _LoggedProgress(tqdm):  # type: ignore[type-arg]
    """Whole lines, after 10, 20, 40... seconds and then hourly, and one more at the end.

    A line shows all nested bars, on the outermost one's schedule, so inner bars add no lines.
    """

    _open: ClassVar[dict[int, "_LoggedProgress"]] = {}

    def __init__(self, **options: Any) -> None:
        self._due: float = _FIRST_LINE
        # With these, tqdm writes nothing itself: no bar, no cursor movement and no last line.
        options.update(ncols=0, position=0, leave=False)
        super().__init__(**options)
        self._open[id(self)] = self

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if bars := list(self._open.values()):
            elapsed = bars[0].format_dict["elapsed"]
            if id(self) in self._open and elapsed >= bars[0]._due:
                bars[0]._due = elapsed + min(elapsed, _LONGEST_SILENCE)
                print("; ".join(map(str, bars)), file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._open.pop(id(self), None) is not None and self._due > _FIRST_LINE:
            print(self, file=sys.stderr, flush=True)
        super().close()


def show_bytes(size: float) -> str:
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= factor:
            return f"{size / factor:,.1f} {unit}"
    return f"{size:.0f} bytes"


def show_seconds(seconds: float) -> str:
    if seconds < 90:
        return "a minute or less"
    return f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:,.1f} hours"
