"""Which models each study compares, and what reports/choice_studies.json holds of them."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, Field

from cvqa.choice.cues.params import CueParams
from cvqa.choice.params import ChoiceStudyParams, MixtureParams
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


WITHOUT_CUES = {
    "answer_strength": 0.0,
    "option_strength": 0.0,
    "uncertainty": "none",
    "contrast": 0.0,
    "distillation": 0.0,
}
_COSINE = WITHOUT_CUES | {"from_backbone": False, "learning_rate": 0.0, "epochs": 1, "min_steps": 0}


@dataclass(frozen=True)
class MixtureVariant:
    changes: dict[str, Any] = field(default_factory=dict)
    """To the `mixture` block."""
    blind: bool = False
    other_prompt: bool = False
    cues_at_inference: bool = False


@dataclass(frozen=True)
class ChoicePlan:
    title: str
    caption: str
    variants: dict[str, MixtureVariant]
    with_untrained: bool = False


def plan_studies(
    params: ChoiceStudyParams, mixture: MixtureParams, cues: CueParams
) -> dict[str, ChoicePlan]:
    full, plain = {FULL: MixtureVariant()}, {PLAIN: MixtureVariant(WITHOUT_CUES)}
    blind = MixtureVariant(WITHOUT_CUES, blind=True)
    plans = {
        "baselines": ChoicePlan(
            "Baselines",
            "The plain mixture is the same network trained without cues. The one with no image "
            "is that again, shown plain grey. The untrained rows rank options by their cosine with "
            "the backbone's feature, by their likelihood, and by that over their length.",
            full | plain | {"No image": blind, "Untrained cosine": MixtureVariant(_COSINE)},
            with_untrained=True,
        ),
        "ablations": ChoicePlan(
            "Ablations",
            "Each row drops one part of the method.",
            full
            | {
                "Without the answer's direction": MixtureVariant({"answer_strength": 0.0}),
                "Without option reweighting": MixtureVariant({"option_strength": 0.0}),
                "Without uncertainty": MixtureVariant({"uncertainty": "none"}),
                "Without the contrastive loss": MixtureVariant({"contrast": 0.0}),
                "Without distillation": MixtureVariant({"distillation": 0.0}),
            }
            | plain,
        ),
        "prompt_only": ChoicePlan(
            "Cues at inference alone",
            "Prompt-only is the plain mixture, with each test option's cues added to its text.",
            full | plain | {"Prompt-only": MixtureVariant(WITHOUT_CUES, cues_at_inference=True)},
        ),
        "uncertainty": ChoicePlan(
            "Uncertainty",
            "What weights the main loss.",
            full
            | {
                "Variance alone": MixtureVariant({"uncertainty": "variance"}),
                "Without uncertainty": MixtureVariant({"uncertainty": "none"}),
            },
        ),
        "prompts": ChoicePlan(
            "Prompts",
            "The same model wrote the cues of both rows.",
            full | {f"{cues.other_prompt.capitalize()} prompt": MixtureVariant(other_prompt=True)},
        ),
        "sweep": ChoicePlan(
            "Experts and K",
            "How many experts there are, and how many run.",
            full | _sweep(params, mixture),
        ),
    }
    return {name: plans[name] for name in params.chosen(cues.model_written)}


def _sweep(params: ChoiceStudyParams, mixture: MixtureParams) -> dict[str, MixtureVariant]:
    sizes = [(experts, 1) for experts in params.experts]
    sizes += [(mixture.experts, active) for active in params.top_k if active <= mixture.experts]
    return {
        f"{k} of {experts}": MixtureVariant({"experts": experts, "top_k": k})
        for experts, k in sizes
    }
