"""Parameters of everything that works from the tables."""

from typing import Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from cvqa.core.plugins import check_name
from cvqa.core.section import Section, Settings

RouterInput = Literal["question", "fused", "image"]
NETWORK_OF_KIND = {
    "utility": "perceptron",
    "task_id": "perceptron",
    "autoencoder": "autoencoders",
    "prototype": "prototypes",
}


class RouterParams(Section):
    kind: str = Field(
        "utility",
        description="utility, task_id, autoencoder, prototype, or your own: file.py:Class",
    )
    settings: Settings = Field({}, description="those of a router of your own")
    entropy: NonNegativeFloat = Field(
        0.1, description="lambda: the weight of the entropy bonus, or the prototypes' temperature"
    )
    buffer: NonNegativeInt = Field(500, description="all the rows kept from earlier tasks")
    calibration_share: float = Field(
        0.4, ge=0, le=1, description="of the buffer, set aside for calibration and abstention"
    )
    utility: Literal["expected", "top"] = Field(
        "expected", description="an expert's expected score, or the score of its top answer"
    )
    rows: Literal["train", "val", "both"] = Field(
        "both", description="the rows that it learns from: train, val or both"
    )
    anchor: NonNegativeFloat = Field(0.1, description="weight of a task-ID cross-entropy")
    inputs: list[RouterInput] = Field(
        ["question", "fused"],
        min_length=1,
        description="any of question (embedded), fused (the backbone's feature), image (pooled)",
    )
    hidden: list[PositiveInt] = Field([64, 64], description="widths of the hidden layers")
    learning_rate: PositiveFloat = Field(1e-3, description="of Adam")
    batch_size: PositiveInt = Field(128, description="rows of the task, and as many of the buffer")
    epochs: PositiveInt = Field(5, description="over the task's rows")
    min_steps: NonNegativeInt = Field(100, description="small tasks train for at least this long")
    seed: int = Field(0, description="of the router's weights and of the buffer's sample")

    @field_validator("kind", mode="before")
    @classmethod
    def _known(cls, kind: object) -> str:
        return check_name("routers", kind, NETWORK_OF_KIND, "a router")

    @model_validator(mode="after")
    def _settings_have_a_reader(self) -> Self:
        if self.settings and not self.own_code:
            raise ValueError(f"settings is for a router of your own, not for {self.kind}")
        return self

    @property
    def own_code(self) -> str | None:
        """The name of the user's class, if it is one."""
        return None if self.kind in NETWORK_OF_KIND else self.kind

    @property
    def calibration_rows(self) -> int:
        return round(self.buffer * self.calibration_share)

    @property
    def replay_rows(self) -> int:
        return self.buffer - self.calibration_rows


class AggregateParams(Section):
    top_k: PositiveInt = Field(3, description="experts pooled for each question")
    scaling: Literal["none", "temperature", "vector"] = Field(
        "none", description="of each expert's logits: none, temperature or vector"
    )
    calibrate: bool = Field(True, description="map the pooled probability to an expected score")
    selector: bool = Field(
        False, description="calibrate each task on its own rows, at its own step"
    )
    pooling: str = Field("mixture", description="mixture (the weighted sum), or your file.py:Class")
    pooling_settings: Settings = Field({}, description="those of a pooling rule of your own")

    @field_validator("pooling", mode="before")
    @classmethod
    def _known(cls, name: object) -> str:
        return check_name("pooling", name, ["mixture"], "a pooling rule")

    @model_validator(mode="after")
    def _settings_have_a_reader(self) -> Self:
        if self.pooling_settings and not self.own_code:
            raise ValueError("pooling_settings is for a rule of your own, not for mixture")
        return self

    @property
    def own_code(self) -> str | None:
        return None if self.pooling == "mixture" else self.pooling


class AbstainParams(Section):
    risk: float | None = Field(
        None, gt=0, lt=1, description="the error rate to accept among answers, or null"
    )
    delta: float = Field(0.1, gt=0, lt=1, description="the chance that this guarantee fails")
    threshold: float | None = Field(
        None, ge=0, le=1, description="the least confidence of an answer; it overrides risk"
    )
    unfamiliar: bool = Field(False, description="abstain on input unlike that of every task")
    false_alarms: float = Field(
        0.05, ge=0.002, le=0.5, description="the share of a task's own input that may be unfamiliar"
    )
