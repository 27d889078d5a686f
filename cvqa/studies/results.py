"""What the studies found, as reports/studies.json holds it."""

import statistics
from typing import Any, Literal

from pydantic import BaseModel, Field

from cvqa.project import layout
from cvqa.record import Record

STUDIES_FILE = layout.REPORTS / "studies.json"
PROJECT = "This project"
"""The label of the row that has the configuration in params.yaml."""

Verdict = Literal["held", "did not hold", "undecided"]


class Estimate(BaseModel):
    """A mean over runs, with its 95% interval if the test rows show two images or more."""

    value: float
    low: float | None
    high: float | None
    runs: list[float]

    @property
    def spread(self) -> float | None:
        return statistics.stdev(self.runs) if len(self.runs) > 1 else None


class Row(BaseModel):
    label: str
    task: str | None
    """The task whose test rows are measured; None for all of them."""
    settings: dict[str, Any]
    """The changes to params.yaml under which the pipeline repeats this row's first run."""
    metrics: dict[str, Estimate | None]
    against: str | None
    differences: dict[str, Estimate | None]
    """This row minus the row labelled `against`, on the same resamples."""


class Comparison(BaseModel):
    title: str
    caption: str
    swept: str | None
    """The parameter whose values label the rows, in a sweep."""
    rows: list[Row]


class Overlap(BaseModel):
    competence: list[list[float]]
    """[expert][task]: test accuracy."""
    shared_answers: list[list[int]]
    """[task][task]: distinct training answers that both have."""
    non_native: dict[str, Estimate | None]
    non_native_by_task: dict[str, dict[str, Estimate | None]]


class Claim(BaseModel):
    claim: str
    metric: str
    rule: str
    estimate: Estimate | None
    verdict: Verdict
    detail: str


class Results(Record):
    """A study that was not run leaves its part empty."""

    seeds: list[int] = Field(default_factory=list)
    orders: list[list[str]] = Field(default_factory=list)
    claims: dict[str, Claim] = Field(default_factory=dict)
    comparisons: dict[str, Comparison] = Field(default_factory=dict)
    overlap: Overlap | None = None
