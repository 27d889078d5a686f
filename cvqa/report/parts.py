"""What any report is made of."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from cvqa.report.drawing import Chart
from cvqa.report.table import Table

Tone = Literal["good", "unclear", "bad"]


@dataclass(frozen=True)
class Verdict:
    question: str
    answer: str
    tone: Tone
    reasons: str


@dataclass(frozen=True)
class Part:
    """A table or a chart. A folded table is hidden until the reader opens it."""

    table: Table | None = None
    chart: Chart | None = None
    folded: bool = False


@dataclass(frozen=True)
class Section:
    title: str
    parts: list[Part] = field(default_factory=list)
    examples: Sequence[Any] = ()


@dataclass(frozen=True)
class Report:
    subject: str
    """The model and the data, in one sentence."""
    verdicts: Sequence[Verdict]
    warnings: Sequence[str]
    sections: Sequence[Section]
