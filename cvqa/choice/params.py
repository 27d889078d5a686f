"""The `mixture` and `choice_studies` blocks of params.yaml."""

from typing import Literal, Self, get_args

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from cvqa.core.section import Section

ChoiceStudyName = Literal[
    "baselines", "ablations", "prompt_only", "uncertainty", "prompts", "sweep"
]


class MixtureParams(Section):
    experts: PositiveInt = Field(8, description="feed-forward experts")
    top_k: PositiveInt = Field(2, description="those that run for one question")
    hidden: PositiveInt = Field(256, description="the width inside an expert")
    from_backbone: bool = Field(
        True, description="start from the backbone's likelihoods; false scores by the cosine alone"
    )
    temperature: PositiveFloat = Field(0.07, description="divides the cosine")
    answer_strength: NonNegativeFloat = Field(
        0.5, description="of the correct answer's direction in the teacher (Eq. 3)"
    )
    option_strength: NonNegativeFloat = Field(0.5, description="of an option's reweighting (Eq. 6)")
    text_share: float = Field(
        0.5,
        ge=0,
        le=1,
        description="of training rows that reweight by option text, as at inference",
    )
    loss: Literal["binary", "softmax"] = Field("binary", description="binary (Eq. 8) or softmax")
    uncertainty: Literal["full", "variance", "none"] = Field(
        "full", description="what weights that loss: full (Eq. 1), variance or none"
    )
    contrast: NonNegativeFloat = Field(0.3, description="weight of the contrastive loss (Eq. 9)")
    distillation: NonNegativeFloat = Field(1.0, description="weight of distillation (Eq. 5)")
    learning_rate: NonNegativeFloat = Field(1e-3, description="of AdamW")
    batch_size: PositiveInt = Field(64, description="questions in a training step")
    epochs: PositiveInt = Field(5, description="the best on validation rows is kept")
    min_steps: NonNegativeInt = Field(100, description="small sets train for more epochs")
    seed: int = Field(0, description="the project's, for the weights and the batches")

    @model_validator(mode="after")
    def _enough_experts(self) -> Self:
        if self.top_k > self.experts:
            raise ValueError(f"top_k is {self.top_k}, but there are only {self.experts} experts")
        return self


class ChoiceStudyParams(Section):
    run: Literal["all"] | list[ChoiceStudyName] = Field(
        [], description=f"all, or a list from: {', '.join(get_args(ChoiceStudyName))}"
    )
    seeds: PositiveInt = Field(3, description="seeds that each row is averaged over")
    experts: list[PositiveInt] = Field(
        [1, 2, 4, 8, 16], description="the numbers of experts in `sweep`, with one active"
    )
    top_k: list[PositiveInt] = Field(
        [1, 2, 3, 4, 5], description="the numbers active in `sweep`, up to mixture.experts"
    )

    def chosen(self, model_written: bool) -> list[ChoiceStudyName]:
        """`all` leaves out `prompts` where no model writes the cues."""
        if self.run == "all":
            return [
                name for name in get_args(ChoiceStudyName) if model_written or name != "prompts"
            ]
        return [name for name in get_args(ChoiceStudyName) if name in self.run]

    @property
    def need_test_cues(self) -> bool:
        return self.run == "all" or not {"prompt_only", "sweep"}.isdisjoint(self.run)
