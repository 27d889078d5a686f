"""What any report is made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cvqa.report.drawing import Chart
from cvqa.report.table import Table, Tone

Part = Table | Chart


@dataclass(frozen=True)
class Verdict:
    question: str
    answer: str
    tone: Tone
    reasons: str


@dataclass(frozen=True)
class Chapter:
    """An empty one is left out of the page."""

    title: str
    parts: Sequence[Part] = ()
    examples: Sequence[Any] = ()


@dataclass(frozen=True)
class Report:
    subject: str
    """The model and the data, in one sentence."""
    verdicts: Sequence[Verdict]
    warnings: Sequence[str]
    chapters: Sequence[Chapter]
