"""What the studies found, as reports/studies.json holds it."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from cvqa.metrics.bootstrap import Estimate
from cvqa.storage import layout
from cvqa.storage.files import JsonFile

STUDIES_FILE = layout.REPORTS / "studies.json"
PROJECT = "This project"
"""The label of the row that has the configuration in params.yaml."""

ClaimStatus = Literal["held", "did not hold", "undecided"]


class StudyRow(BaseModel):
    label: str
    task: str | None
    """The task whose test rows are measured; None for all of them."""
    settings: dict[str, Any]
    """The changes to params.yaml under which the pipeline repeats this row's first run."""
    metrics: dict[str, Estimate | None]
    against: str | None
    differences: dict[str, Estimate | None]
    """This row minus the row labelled `against`, on the same resamples."""


class Study(BaseModel):
    title: str
    caption: str
    swept: str | None
    """The parameter whose values label the rows, in a sweep."""
    rows: list[StudyRow]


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
    verdict: ClaimStatus
    detail: str


class StudyResults(JsonFile):
    """A study that was not run leaves its part empty."""

    seeds: list[int] = Field(default_factory=list)
    orders: list[list[str]] = Field(default_factory=list)
    claims: dict[str, Claim] = Field(default_factory=dict)
    comparisons: dict[str, Study] = Field(default_factory=dict)
    overlap: Overlap | None = None
