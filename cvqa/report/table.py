"""A table, apart from any format. Its text is never escaped until it is written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from cvqa.metrics.bootstrap import Estimate

Tone = Literal["good", "unclear", "bad"]

METRIC_NAMES = {
    "micro_accuracy": "Accuracy",
    "macro_accuracy": "Macro accuracy",
    "forgetting": "Forgetting",
    "ece": "ECE",
    "router_entropy": "Router entropy",
    "task_id_accuracy": "Task-ID accuracy",
}
RAW_ECE, CALIBRATED_ECE = "Raw ECE", "Calibrated ECE"


@dataclass(frozen=True)
class Number:
    value: float
    digits: int
    signed: bool = False
    spread: float | None = None
    low: float | None = None
    high: float | None = None
    bold: bool = False

    @property
    def figure(self) -> str:
        return self._text(self.value, self.signed)

    @property
    def margin(self) -> str:
        if self.low is not None and self.high is not None:
            return f"[{self._text(self.low, self.signed)}, {self._text(self.high, self.signed)}]"
        return "" if self.spread is None else f"± {self._text(self.spread, signed=False)}"

    @property
    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and self.low * self.high > 0

    @property
    def prose(self) -> str:
        if self.low is None or self.high is None:
            return self.figure
        low, high = (self._text(end, self.signed) for end in (self.low, self.high))
        return f"{self.figure} ({low} to {high})"

    def __str__(self) -> str:
        return f"{self.figure} {self.margin}".rstrip()

    def _text(self, value: float, signed: bool) -> str:
        return f"{value:{'+' if signed else ''}z,.{self.digits}f}"


Cell = str | Number | None


@dataclass(frozen=True)
class Table:
    name: str
    """The stem of its files."""
    title: str
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    folded: bool = False
    """On the page, it is hidden until the reader opens it."""

    @property
    def numeric(self) -> list[bool]:
        """For each column, whether it holds no text."""
        places = range(len(self.columns))
        return [not any(isinstance(row[place], str) for row in self.rows) for place in places]


def number(value: float | None, metric: str = "percent") -> Number | None:
    """With as many digits as suit the metric."""
    return None if value is None else Number(value, digits_of(metric))


def with_spread(found: Estimate | None, metric: str) -> Number | None:
    return None if found is None else Number(found.value, digits_of(metric), spread=found.spread)


def with_interval(
    found: Estimate | None, metric: str = "percent", *, signed: bool = False
) -> Number | None:
    if found is None:
        return None
    return Number(found.value, digits_of(metric), signed, low=found.low, high=found.high)


def lead_over_blind(metrics: Mapping[str, Any]) -> Number | None:
    """From metrics.json, or from one task's part of it."""
    found = metrics.get("lead_over_blind")
    return Number(digits=1, signed=True, **found) if found else None


def tone_of(lead: Number | None) -> Tone:
    """A lead counts, for or against, only if its interval excludes 0."""
    if lead is None or not lead.excludes_zero:
        return "unclear"
    return "good" if lead.value > 0 else "bad"


def digits_of(metric: str) -> int:
    return {"ece": 3, "probability": 3, "router_entropy": 2, "count": 0}.get(metric, 1)
