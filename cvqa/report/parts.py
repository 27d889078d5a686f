"""What any report is made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from cvqa.report.drawing import Chart
from cvqa.report.table import Number, Table

Tone = Literal["good", "unclear", "bad"]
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


def tone_of(lead: Number | None) -> Tone:
    """A lead counts, for or against, only if its interval excludes 0."""
    if lead is None or not lead.excludes_zero:
        return "unclear"
    return "good" if lead.value > 0 else "bad"
