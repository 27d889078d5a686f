"""What the studies found, as reports/choice_studies.json holds it."""

from pydantic import BaseModel, Field

from cvqa.metrics.bootstrap import Estimate
from cvqa.storage.files import JsonFile

FULL = "CoGR-MoE"
"""The label of the row that has the configuration in params.yaml."""
PLAIN = "Plain top-K mixture"


class ChoiceRow(BaseModel):
    label: str
    accuracy: Estimate | None
    difference: Estimate | None
    """Its accuracy less that of the full model, on the same resamples."""
    diagnostics: dict[str, float | None] = {}
    """ECE, Sim, sharpness and routing variance, as means over the seeds."""


class ChoiceStudy(BaseModel):
    title: str
    caption: str
    sets: dict[str, list[ChoiceRow]]


class ChoiceResults(JsonFile):
    seeds: list[int] = Field(default_factory=list)
    studies: dict[str, ChoiceStudy] = Field(default_factory=dict)
